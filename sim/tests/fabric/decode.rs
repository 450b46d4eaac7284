use crate::program::tavor_sim;

/// A failed send that a user of a real card reported.
const WORDS: &str = "000014bc 00000000 00000000 00000000 026f3410 00000000 00009005 ff100000";

fn explained() -> String {
    tavor_sim(&format!("decode cqe {WORDS}"), "").output()
}

/// The same entry as libmthca prints it.
fn library_log(prefix: &str) -> Vec<String> {
    let head = "local QP operation err (QPN 0014bc, WQE @ 00009005, CQN 000084, index 12345678)";
    let words = WORDS
        .split(' ')
        .enumerate()
        .map(|(i, word)| format!("  [{:2x}] {word}", 4 * i));
    [head.to_owned()]
        .into_iter()
        .chain(words)
        .map(|line| format!("{prefix}{line}"))
        .collect()
}

#[test]
fn a_failure_is_explained() {
    let expected = "
  queue         send queue of QP 0x0014bc
  WQE           at 0x9000, 80 bytes
  status        local QP operation error (syndrome 0x02)
  vendor error  111 (0x6f)
";
    assert!(
        explained().starts_with(&format!("{WORDS}{expected}")),
        "{}",
        explained()
    );
}

#[test]
fn successes_and_events_are_explained() {
    let receive = tavor_sim("decode cqe 404 0 405 30800007 beef 128 1000 65000000", "").output();
    for row in [
        "receive queue",
        "0x0000beef",
        "296 bytes",
        "QP 0x000405 at LID 7, SL 3",
        "with GRH",
    ] {
        assert!(receive.contains(row), "{receive}");
    }
    assert!(
        tavor_sim("decode cqe 0 0 0 0 0 0 0 80", "")
            .output()
            .contains("stale")
    );
    let event = tavor_sim("decode eqe 00090004 0 0 20000000 0 0 0 0", "").output();
    assert!(event.ends_with("port 2 is active\n"), "{event}");
}

#[test]
fn logs_read_as_they_are_pasted() {
    let kernel = format!("[20070605.123456] ib_mthca 0000:04:00.0: CQE contents {WORDS}");
    let noise = "error polling CQ for wr_id 46912345 opcode 0\n20070605 job 12345678\n";
    let pastes = [
        format!("\u{feff}{WORDS}\r\n"),
        format!("0x{}", WORDS.to_uppercase().replace(' ', ", 0x")),
        WORDS.replace(' ', "\n"),
        format!("{noise}Jun  5 14:15:10 node7 kernel: {kernel}\n{noise}"),
        format!("> {}", kernel.replace(" 00009005", "\n> 00009005")),
        format!("{noise}{}\n{noise}", library_log("").join("\n")),
        library_log(">> ").join("\r\n"),
        library_log("[1,0]<stdout>:").join("\n"),
        library_log("").join(" "),
    ];
    let expected = explained();
    for paste in pastes {
        assert_eq!(
            tavor_sim("decode cqe", &paste).output(),
            expected,
            "{paste}"
        );
    }
    assert_eq!(
        tavor_sim(&format!("decode cqe {kernel}"), "").output(),
        expected
    );
    let twice = tavor_sim("decode cqe -", format!("{kernel}\n{kernel}\n")).output();
    assert_eq!(twice, format!("{expected}\n{expected}"));
}

#[test]
fn an_incomplete_entry_is_refused_and_not_guessed() {
    tavor_sim("decode cqe", "nothing here").fails_with("found no entry");
    tavor_sim("decode cqe", &WORDS[9..]).fails_with("the last one here has 7");
    let mut log = library_log("");
    log.remove(3);
    tavor_sim("decode cqe", log.join("\n")).fails_with("line 4: the word at offset 0x8 is missing");
    let cut = format!(
        "CQE contents {}\nCQE contents {WORDS} 00000000",
        &WORDS[9..]
    );
    tavor_sim("decode cqe", cut).fails_with("line 2: the word at offset 0x1c is missing");
}
