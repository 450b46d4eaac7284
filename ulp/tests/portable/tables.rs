//! A table, its deadlines, queues and indexes against plain collections.

use std::collections::VecDeque;

use proptest::prelude::*;
use tavor_ib::Instant;
use tavor_ulp::tools::{Index, Key, Queue, Slot, Table};

const CAPACITY: usize = 12;

#[derive(Debug)]
struct Expected {
    key: Key,
    deadline: Option<u64>,
    name: Option<u8>,
}

proptest! {
    #[test]
    fn a_table_agrees_with_plain_collections(
        steps in prop::collection::vec((0..10u8, any::<prop::sample::Index>(), 0..40u8), 0..300),
    ) {
        let mut slots = [Slot::EMPTY; CAPACITY];
        let mut table: Table<Option<u8>> = Table::new(&mut slots[..]);
        let (mut queue, mut order) = (Queue::<1>::new(), VecDeque::new());
        let (mut live, mut dead) = (Vec::<Expected>::new(), Vec::new());
        for (action, pick, number) in steps {
            if action < 2 || live.is_empty() {
                let promised = table.next_key();
                let inserted = table.insert(None);
                assert_eq!(inserted.ok(), promised);
                match inserted {
                    Ok(key) => live.push(Expected { key, deadline: None, name: None }),
                    // A value that left the table while queued holds its slot until it is skipped.
                    Err(_) => assert_eq!(live.len() + queue.len() - order.len(), CAPACITY),
                }
                continue;
            }
            let position = pick.index(live.len());
            let key = live[position].key;
            match action {
                2 => {
                    assert!(table.remove(key).is_some());
                    order.retain(|&queued| queued != key);
                    dead.push(live.swap_remove(position).key);
                }
                3 | 4 => {
                    let deadline = (number > 5).then_some(number.into());
                    table.set_deadline(key, deadline.map(Instant::from_nanos));
                    live[position].deadline = deadline;
                }
                5 => {
                    let earliest = live.iter().filter_map(|value| value.deadline).min();
                    let expired = table.pop_expired(Instant::from_nanos(number.into()));
                    let expired = live.iter_mut().find(|value| Some(value.key) == expired);
                    let deadline = expired.and_then(|value| value.deadline.take());
                    assert_eq!(deadline, earliest.filter(|&at| at <= number.into()));
                }
                6 => {
                    assert_eq!(queue.push(&mut table, key), !order.contains(&key));
                    if !order.contains(&key) {
                        order.push_back(key);
                    }
                }
                7 if number < 20 => assert_eq!(queue.pop(&mut table), order.pop_front()),
                7 => {
                    assert_eq!(queue.remove(&mut table, key), order.contains(&key));
                    order.retain(|&queued| queued != key);
                }
                _ => {
                    *table.get_mut(key).unwrap() = Some(number);
                    table.index(Index::Second, key, &number);
                    live[position].name = Some(number);
                }
            }
            assert_eq!((table.len(), table.iter().count()), (live.len(), live.len()));
            assert!(queue.iter(&table).eq(order.iter().copied()));
            let earliest = live.iter().filter_map(|value| value.deadline).min();
            assert_eq!(table.next_deadline(), earliest.map(Instant::from_nanos));
            for name in 0..40u8 {
                let found = table.find(Index::Second, &name, |value| *value == Some(name));
                assert_eq!(found.is_some(), live.iter().any(|value| value.name == Some(name)));
            }
        }
        for key in dead {
            assert_eq!((table.get(key), Key::from_bits(key.to_bits())), (None, Some(key)));
        }
    }
}

#[test]
fn an_index_spreads_names_that_differ_only_at_one_end() {
    let mut table = Table::new((0..1024).map(|_| Slot::EMPTY).collect::<Vec<_>>());
    let names = || (0..512u64).flat_map(|n| [(0x0002_c902 << 32) + n, n.swap_bytes()]);
    for name in names() {
        let key = table.insert(name).unwrap();
        table.index(Index::First, key, &name);
    }
    let mut comparisons = 0;
    for name in names() {
        let found = table.find(Index::First, &name, |&value| {
            comparisons += 1;
            value == name
        });
        assert!(found.is_some());
    }
    assert!(comparisons < 2 * 1024, "{comparisons} comparisons");
}
