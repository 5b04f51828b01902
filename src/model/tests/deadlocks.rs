//! Scripts that take one lock after another, and keep them all until they end.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::for_seeds;
use super::world::{self, Caller, World};
use crate::model::acquire::Terms;
use crate::model::deadlock::{self, CycleStep};
use crate::model::entry::{Enclosing, Kind, Position};
use crate::model::name::Name;
use crate::model::queue::Mode;

#[derive(Clone)]
struct Script {
    /// The calls that it has yet to make, last first.
    ahead: Vec<(Vec<Name>, Terms)>,
    /// The callers that it has made. All but the last are holding.
    made: Vec<usize>,
}

#[derive(Clone)]
struct Scripts {
    world: World,
    each: Vec<Script>,
}

impl Scripts {
    fn new(names: &[Name], calls: impl IntoIterator<Item = Vec<(Vec<Name>, Terms)>>) -> Self {
        let script = |calls: Vec<_>| Script { ahead: calls.into_iter().rev().collect(), made: Vec::new() };
        Self { world: World::new(names), each: calls.into_iter().map(script).collect() }
    }

    /// Scripts whose calls ask for rising names, or for names in any order.
    fn draw(rng: &mut Rng, order: fn(&mut Rng, &mut [Name])) -> Self {
        let all = world::names(rng.usize(2..6));
        let script = |_| {
            let mut names: Vec<_> = all.iter().filter(|_| rng.usize(..3) > 0).cloned().collect();
            order(rng, &mut names);
            let mut calls = Vec::new();
            while !names.is_empty() {
                let count = if rng.usize(..3) == 0 { rng.usize(1..=names.len()) } else { 1 };
                let terms = Terms {
                    priority: if rng.usize(..5) == 0 { rng.i32(-1..2) } else { 0 },
                    any: (rng.usize(..5) == 0).then(|| rng.u16(1..=count as u16)),
                    ..world::terms(if rng.bool() { Mode::Exclusive } else { world::any_mode(rng) })
                };
                calls.push((names.drain(..count).collect(), terms));
            }
            calls
        };
        Self::new(&all, (0..8).map(script).collect::<Vec<_>>())
    }

    /// The scripts that are not in the middle of a call, and have something left to do.
    fn ready(&self) -> Vec<usize> {
        let is_ready = |script: &Script| match script.made.last() {
            Some(&last) => self.world.callers[last].is_holding(),
            None => !script.ahead.is_empty(),
        };
        (0..self.each.len()).filter(|&index| is_ready(&self.each[index])).collect()
    }

    /// Makes the script's next call, or ends it.
    fn advance(&mut self, rng: &mut Rng, index: usize) {
        let script = &mut self.each[index];
        let Some((names, terms)) = script.ahead.pop() else { return self.end(index) };
        let mut claim = world::claim(rng, Kind::Lock, terms);
        let tokens = script.made.iter().map(|&made| self.world.callers[made].claim.token());
        claim.entry.within = tokens.map(|token| Enclosing { token, position: Position::Foreground }).collect();
        script.made.push(self.world.arrive(claim, names));
    }

    fn end(&mut self, index: usize) {
        self.each[index].ahead.clear();
        self.each[index].made.drain(..).for_each(|made| self.world.die(made));
    }

    /// The scripts that would be told of a cycle if they looked now.
    fn told(&self) -> Vec<(usize, Vec<CycleStep>)> {
        let snapshot = self.world.store.everything();
        let cycle = |script: &Script| {
            let caller = &self.world.callers[*script.made.last().filter(|_| script.made.len() > 1)?];
            caller.is_waiting().then(|| deadlock::cycle(caller.claim.token(), &snapshot))?
        };
        self.each.iter().enumerate().filter_map(|(index, script)| Some((index, cycle(script)?))).collect()
    }

    /// Runs in random order until nothing moves. `on_cycle` hears of each cycle, and that script then ends.
    fn run(&mut self, rng: &mut Rng, mut on_cycle: impl FnMut(&Self, usize, &[CycleStep])) {
        loop {
            match rng.usize(..8) {
                0..2 => rng.choice(self.ready()).into_iter().for_each(|index| self.advance(rng, index)),
                2..4 => {
                    let awake = rng.choice(self.world.those(|caller| self.world.is_awake(caller)));
                    awake.into_iter().for_each(|index| self.world.look(index));
                }
                4..7 => _ = self.world.land(rng),
                _ => {
                    if self.ready().is_empty() {
                        self.world.settle(rng, &BTreeSet::new());
                    }
                    if let Some((index, links)) = rng.choice(self.told()) {
                        on_cycle(self, index, &links);
                        self.end(index);
                    } else if self.ready().is_empty() {
                        return;
                    }
                }
            }
        }
    }

    /// Whether this script's call would be granted if no script asked for more, or gave up.
    fn would_go(mut self, rng: &mut Rng, index: usize) -> bool {
        loop {
            self.world.settle(rng, &BTreeSet::new());
            let ready = self.ready();
            if ready.is_empty() || ready.contains(&index) {
                return !ready.is_empty();
            }
            ready.into_iter().for_each(|other| self.end(other));
        }
    }

    #[track_caller]
    fn assert_all_ended(&self) {
        assert!(self.world.those(Caller::is_waiting).is_empty(), "a silent deadlock:\n{}", self.queues());
    }

    fn queues(&self) -> String {
        let mut text = String::new();
        for lock in self.world.store.everything().locks {
            text += &format!("{}\n", lock.name);
            for it in lock.records.iter().filter(|it| self.world.store.attended.contains(&it.token)) {
                let within: Vec<_> = it.within.iter().map(|hold| hold.token.short()).collect();
                let verb = if it.is_waiting() { "waits" } else { "holds" };
                text += &format!("  {} {verb}, {:?}, any {:?}, within {within:?}\n", it.token.short(), it.mode, it.any);
            }
        }
        text
    }
}

#[test]
fn scripts_that_lock_in_one_order_never_deadlock() {
    for_seeds(100, |rng| {
        let mut scripts = Scripts::draw(rng, |_, names| names.sort());
        scripts.run(rng, |scripts, index, _| panic!("script {index} is told of a cycle:\n{}", scripts.queues()));
        scripts.assert_all_ended();
    });
}

#[test]
fn in_any_order_every_deadlock_is_told_and_nothing_else() {
    let mut cycles = 0;
    for_seeds(100, |rng| {
        let mut scripts = Scripts::draw(rng, |rng, names| rng.shuffle(names));
        let mut other_rng = rng.fork();
        scripts.run(rng, |scripts, index, links| {
            cycles += 1;
            let next_waiters = links.iter().cycle().skip(1).map(|link| &link.waiter);
            for (link, next) in links.iter().zip(next_waiters) {
                let holder = link.kept_by.token;
                assert!(next.token == holder || next.within.iter().any(|it| it.token == holder), "{links:#?}");
            }
            let is_needless = scripts.clone().would_go(&mut other_rng, index);
            assert!(!is_needless, "{} is told of a cycle:\n{}", links[0].waiter.token.short(), scripts.queues());
        });
        scripts.assert_all_ended();
    });
    assert!(cycles > 30, "only {cycles} cycles");
}

#[test]
fn of_a_ring_of_scripts_that_ask_at_once_exactly_one_is_told() {
    for_seeds(50, |rng| {
        let names = world::names(rng.usize(2..7));
        let call = |index: usize| (vec![names[index % names.len()].clone()], world::terms(Mode::Exclusive));
        let ring = (0..names.len()).map(|index| vec![call(index), call(index + 1)]);
        let bystanders: Vec<_> = (0..rng.usize(..4)).map(|_| vec![call(rng.usize(..names.len()))]).collect();
        let mut scripts = Scripts::new(&names, ring.chain(bystanders));
        for batch in [0..names.len(), names.len()..scripts.each.len(), 0..names.len()] {
            batch.for_each(|index| scripts.advance(rng, index));
            scripts.world.settle(rng, &BTreeSet::new());
        }
        let lengths: Vec<_> = scripts.told().iter().map(|(_, links)| links.len()).collect();
        assert_eq!(lengths, [names.len()]);
        let mut told = 0;
        scripts.run(rng, |_, _, _| told += 1);
        assert_eq!(told, 1);
        scripts.assert_all_ended();
    });
}
