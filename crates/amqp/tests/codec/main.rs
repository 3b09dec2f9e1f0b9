//! The codec against itself, against `amq-protocol` as an oracle, and against bad input.

mod bad_input;
mod methods;
mod properties;
mod tables;

use amq_protocol::frame::{AMQPFrame, WriteContext, gen_frame, parse_frame};
use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, and no files left behind.
fn fixed_seed(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(91), failure_persistence: None, ..Config::default() }
}

fn oracle_reads(frame: &[u8]) -> AMQPFrame {
    let (rest, frame) = parse_frame(frame).expect("the oracle reads the frame");
    assert!(rest.is_empty());
    frame
}

fn oracle_writes(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).expect("the oracle writes the frame").write
}
