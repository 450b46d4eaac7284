//! Two users who do anything, in any order: exactly the bytes written arrive, or an error does.
//!
//! Every connection asks for RNR retry 0, so one message beyond credit would fail a run.

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use tavor_ib::verbs::Part;
use tavor_ib::{Duration, Instant};
use tavor_sim::fabric::Fault;
use tavor_ulp::sdp::{Config, Error, State, ZeroCopy};

use crate::pair::{Buffer, Card, End, PATIENCE, Pair, Plan, SERVER, noise};

on_each_card!(any_use_delivers_the_bytes_written_or_an_error);

/// `TAVOR_SEEDS=A..B` runs other seeds than the first few.
fn any_use_delivers_the_bytes_written_or_an_error(card: Card) -> Result<()> {
    let seeds = std::env::var("TAVOR_SEEDS").unwrap_or("0..30".into());
    let (first, end) = seeds.split_once("..").context("seeds are A..B")?;
    (first.parse()?..end.parse()?)
        .try_for_each(|seed| run(card, seed).with_context(|| format!("seed {seed}")))
}

fn run(card: Card, seed: u64) -> Result<()> {
    let random = &mut Rng::with_seed(seed);
    let mut plan = Plan::new(card, Config::DEFAULT);
    plan.seed = seed;
    for config in &mut plan.configs {
        config.buffer_size = pick(random, [128, 129, 600, 2048]);
        config.receive_buffers = pick(random, [4, 4, 5, 8, 16]);
        config.send_buffers = pick(random, [1, 2, 8]);
        let both = ZeroCopy::ReadAndWrite;
        config.options.zero_copy = pick(random, [ZeroCopy::Off, ZeroCopy::Read, both, both, both]);
    }
    let mut pair = plan.build()?;
    pair.bed
        .fabric()
        .set_loss(pick(random, [0.0, 0.0, 0.005, 0.03]))?;
    let jitter = Fault::delay(Duration::from_micros(50)).rate(pick(random, [0.0, 0.01]));
    pair.bed.fabric().inject(jitter);
    for round in 0..6 {
        converse(&mut pair, random).with_context(|| format!("connection {round}"))?;
    }
    pair.finish()
}

fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

/// A size up to `limit`, as likely to have few digits as many.
fn size(random: &mut Rng, limit: usize) -> usize {
    let bits = random.u32(..=limit.bit_width());
    random.usize(1..=limit.min(1 << bits))
}

fn converse(pair: &mut Pair, random: &mut Rng) -> Result<()> {
    let (client, server) = pair.connect(SERVER)?;
    let rude = random.u8(..4) == 0;
    let mut users = [
        User::new(pair, client, random)?,
        User::new(pair, server, random)?,
    ];
    if rude {
        users[random.usize(..2)].quits_after = Some(random.u32(..300));
    }
    let deadline = pair.bed.now() + PATIENCE;
    while users.iter().any(|user| user.outcome.is_none()) {
        let now = pair.bed.step();
        ensure!(now < deadline, "deadlock");
        for user in &mut users {
            for _ in 0..random.u8(..4) {
                user.act(pair, random, now)?;
            }
        }
    }
    let [one, other] = &users;
    for (writer, reader) in [(one, other), (other, one)] {
        ensure!(writer.stream.starts_with(&reader.arrived), "wrong bytes");
        let whole = reader.arrived.len() == writer.written;
        ensure!(
            whole || reader.end_of_stream != Some(Ok(())),
            "a short stream looked complete"
        );
        if !rude {
            ensure!(
                reader.outcome == Some(State::Finished),
                "{:?}",
                reader.outcome
            );
            ensure!(reader.end_of_stream == Some(Ok(())) && reader.arrived == writer.stream);
        }
    }
    for user in users {
        pair.release(user.to_send.context("a buffer was kept")?);
        pair.release(user.to_fill.context("a buffer was kept")?);
    }
    Ok(())
}

const LOAN: usize = 12_000;

struct User {
    end: End,
    stream: Vec<u8>,
    written: usize,
    arrived: Vec<u8>,
    end_of_stream: Option<Result<(), Error>>,
    /// Its two registered buffers, while they are not lent.
    to_send: Option<Buffer>,
    to_fill: Option<Buffer>,
    /// How many times in eight it lends, when it writes and when it reads.
    lends: [u8; 2],
    /// When its writer and its reader wake up again.
    asleep: [Instant; 2],
    /// How many more times it acts before it aborts or closes, if it is to.
    quits_after: Option<u32>,
    outcome: Option<State>,
}

impl User {
    fn new(pair: &mut Pair, end: End, random: &mut Rng) -> Result<Self> {
        Ok(Self {
            end,
            stream: noise(random.u64(..), pick(random, [0, 1, 3000, 60_000, 60_000])),
            written: 0,
            arrived: Vec::new(),
            end_of_stream: None,
            to_send: Some(pair.buffer(end.0, &[0; LOAN])?),
            to_fill: Some(pair.buffer(end.0, &vec![0; pick(random, [100, 2500, LOAN, LOAN])])?),
            lends: [(); 2].map(|()| pick(random, [0, 4, 7, 8])),
            asleep: [Instant::ZERO; 2],
            quits_after: None,
            outcome: None,
        })
    }

    fn act(&mut self, pair: &mut Pair, random: &mut Rng, now: Instant) -> Result<()> {
        if self.outcome.is_some() {
            return Ok(());
        }
        let half = random.usize(..2);
        if now >= self.asleep[half] {
            if random.u8(..60) == 0 {
                self.asleep[half] = now + Duration::from_micros(size(random, 400_000) as u64);
            }
            match half {
                0 => self.write(pair, random)?,
                _ => self.read(pair, random)?,
            }
        }
        let lent = self.to_send.is_none() || self.to_fill.is_none();
        let mut socket = pair.socket(self.end);
        let state = socket.state();
        self.quits_after = self.quits_after.map(|turns| turns.saturating_sub(1));
        if self.quits_after == Some(0) && (lent || random.bool()) {
            socket.abort();
        }
        let over = state != State::Connected && self.end_of_stream.is_some();
        if (over || self.quits_after == Some(0)) && !lent {
            socket.close()?;
            self.outcome = Some(state);
        }
        Ok(())
    }

    fn write(&mut self, pair: &mut Pair, random: &mut Rng) -> Result<()> {
        let mut socket = pair.socket(self.end);
        let ready = socket.readiness().writable;
        let rest = &self.stream[self.written..];
        let Some(mut buffer) = self.to_send.take() else {
            let returned = socket.sent();
            ensure!(returned.is_some() == ready, "readiness lied about a loan");
            match returned {
                Some(returned) => {
                    self.written += returned.outcome.unwrap_or(0);
                    self.to_send = Some(returned.buffer);
                }
                None if random.u8(..20) == 0 => socket.cancel_send()?,
                None => {}
            }
            return Ok(());
        };
        if rest.is_empty() {
            self.to_send = Some(buffer);
            // A failure shows again in the reads and in the final state.
            let _ = socket.shutdown();
            return Ok(());
        }
        if random.u8(..8) < self.lends[0] {
            let start = random.usize(..100);
            let length = random.usize(1..=LOAN - start).min(rest.len());
            let range = start..start + length;
            buffer[range.clone()].copy_from_slice(&rest[..length]);
            let refused = socket.send_from(Part { buffer, range }).err();
            self.to_send = refused.map(|refused| refused.returned);
            return Ok(());
        }
        self.to_send = Some(buffer);
        let piece = &rest[..size(random, rest.len())];
        let written = match random.u8(..10) {
            0 => socket.write_urgent(piece[0]).map(|()| 1),
            1..4 => socket.write_with(|mut room| std::io::Write::write(&mut room, piece).unwrap()),
            _ => socket.write(piece),
        };
        ensure!(
            (written != Err(Error::WouldBlock)) == ready,
            "readiness lied about a write"
        );
        self.written += written.unwrap_or(0);
        Ok(())
    }

    fn read(&mut self, pair: &mut Pair, random: &mut Rng) -> Result<()> {
        let mut socket = pair.socket(self.end);
        let ready = socket.readiness().readable;
        let mut bytes = vec![0; size(random, 10_000)];
        let lend = random.u8(..8) < self.lends[1] && self.end_of_stream.is_none();
        if let Some(buffer) = self.to_fill.take_if(|_| lend) {
            return Ok(socket
                .receive_into(buffer)
                .map_err(|refused| refused.error)?);
        }
        let read = if self.to_fill.is_some() {
            let read = socket.read(&mut bytes);
            ensure!(
                (read != Err(Error::WouldBlock)) == ready,
                "readiness lied about a read"
            );
            read
        } else if let Some(returned) = socket.received() {
            ensure!(ready, "readiness hid a loan");
            bytes = self.to_fill.insert(returned.buffer).to_vec();
            returned.outcome
        } else {
            ensure!(!ready, "readiness lied about a loan");
            if random.u8(..30) == 0 {
                socket.cancel_receive()?;
            }
            Err(Error::WouldBlock)
        };
        match read {
            Err(Error::WouldBlock) => {}
            Err(error @ (Error::Protocol(_) | Error::Transport(_))) => bail!(error),
            Ok(1..) if self.end_of_stream.is_some() => bail!("bytes came after the end"),
            Ok(length @ 1..) => self.arrived.extend_from_slice(&bytes[..length]),
            last => self.end_of_stream = Some(last.map(drop)),
        }
        Ok(())
    }
}
