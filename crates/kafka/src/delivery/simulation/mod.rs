//! The commit protocol under seeded misfortune. Between any two steps a process can die or be paused, the group can
//! rebalance, a late request can arrive, a record can be compacted away and a stream can expire.

mod owner;
mod world;

use fastrand::Rng;

use self::{
    owner::{Owner, Wish},
    world::{LANES, World},
};
use crate::batch::Partition;

/// A way to get the protocol wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    SendsBeforeCommitting,
    LooksWithoutFencing,
    IgnoresPartialCommits,
    ReplansItsStream,
    StaysAfterATimeout,
    TrustsResentCommits,
    CommitsRevokedWork,
    CommitsUnsealedStreams,
    GuessesAfterExpiry,
}

#[derive(Debug, PartialEq)]
enum Ending {
    Delivered,
    Halted,
}

struct Run {
    world: World,
    rng: Rng,
    partitions: [Partition; 2],
    /// The members, and then those that do not know that they have been put out.
    owners: Vec<Owner>,
    flaw: Option<Flaw>,
}

impl Run {
    fn new(seed: u64, flaw: Option<Flaw>) -> Self {
        let (mut world, mut rng) = (World::default(), Rng::with_seed(seed));
        let partitions = ["east", "west"].map(|topic| Partition { topic: topic.into(), number: 0 });
        let lanes: Vec<_> = (0..rng.usize(1..4)).map(|_| Some(LANES[rng.usize(..LANES.len())])).collect();
        for partition in &partitions {
            let mut offset = 0;
            for _ in 0..10 {
                // Transaction markers leave gaps.
                offset += rng.i64(1..3);
                let lane = lanes[rng.usize(..lanes.len())].filter(|_| rng.u8(..8) > 0);
                world.log.insert((partition.clone(), offset), lane);
            }
        }
        let mut run = Self { world, rng, partitions, owners: Vec::new(), flaw };
        run.rebalance();
        run
    }

    /// A paused owner goes on with what it had.
    fn rebalance(&mut self) {
        self.world.generation += 1;
        let (generation, flaw, rng) = (self.world.generation, self.flaw, &mut self.rng);
        self.owners.retain(|_| rng.u8(..3) == 0);
        if flaw == Some(Flaw::CommitsRevokedWork) {
            self.owners.iter_mut().for_each(|owner| owner.generation = generation);
        }
        let assignments = self.partitions.chunks(rng.usize(1..3));
        self.owners.extend(assignments.map(|partitions| Owner::new(generation, partitions.to_vec(), flaw)));
    }

    fn play(mut self) -> Result<Ending, String> {
        let expires = self.rng.u8(..4) == 0;
        for _ in 0..self.rng.usize(20..250) {
            let (world, rng) = (&mut self.world, &mut self.rng);
            match rng.u8(..100) {
                0..3 => self.rebalance(),
                3..6 if !world.late.is_empty() => {
                    let request = world.late.swap_remove(rng.usize(..world.late.len()));
                    world.deliver(request);
                }
                6 => world.log.retain(|_, _| rng.u8(..10) > 0),
                7 if expires => world.carriers.iter_mut().for_each(|held| held.is_expired = true),
                _ => {
                    let at = rng.usize(..self.owners.len());
                    match self.owners[at].step(world, rng, 12) {
                        Wish::GoOn => {}
                        Wish::Rejoin => {
                            self.owners.remove(at);
                            self.rebalance();
                        }
                        Wish::Halt if expires => return world.check().map(|()| Ending::Halted),
                        Wish::Halt => return Err("halted without cause".into()),
                    }
                }
            }
        }
        self.world.check()?;
        self.finish()
    }

    /// With no more trouble, one owner has to deliver the rest.
    fn finish(mut self) -> Result<Ending, String> {
        let world = &mut self.world;
        world.generation += 1;
        let mut owner = Owner::new(world.generation, self.partitions.to_vec(), self.flaw);
        for _ in 0..200 {
            if (0..20).any(|_| owner.step(world, &mut self.rng, 0) == Wish::Halt) {
                return world.check().map(|()| Ending::Halted);
            }
            let is_passed = |(partition, offset): &_| world.committed.get(partition).is_some_and(|(at, _)| offset < at);
            if world.log.keys().all(is_passed) {
                std::mem::take(&mut world.late).into_iter().for_each(|request| _ = world.deliver(request));
                return world.check().map(|()| Ending::Delivered);
            }
        }
        Err("stuck".into())
    }
}

#[test]
fn every_record_lands_once_or_the_owner_halts() {
    let play = |seed| Run::new(seed, None).play().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    let halts = (0..1500).map(play).filter(|ending| *ending == Ending::Halted).count();
    assert!((1..300).contains(&halts), "{halts} runs halted");
}

#[test]
fn each_broken_protocol_repeats_or_loses_a_record() {
    use Flaw::*;
    for (flaw, harm) in [
        (SendsBeforeCommitting, "repeated"),
        (LooksWithoutFencing, "repeated"),
        (IgnoresPartialCommits, "repeated"),
        (ReplansItsStream, "lost"),
        (StaysAfterATimeout, "repeated"),
        (TrustsResentCommits, "repeated"),
        (CommitsRevokedWork, "repeated"),
        (CommitsUnsealedStreams, "repeated"),
        (GuessesAfterExpiry, "repeated"),
    ] {
        let is_caught = |seed| Run::new(seed, Some(flaw)).play().is_err_and(|error| error.starts_with(harm));
        assert!((0..5000).any(is_caught), "{flaw:?} was not caught");
    }
}
