//! Every feature at once, in random order, with commits that cross.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::world::{self, Caller, RUN, Stage, World};
use super::{for_seeds, promises, who};
use crate::model::acquire::{self, Terms};
use crate::model::commit::Commit;
use crate::model::entry::{Enclosing, Kind, Position, Replace, State};
use crate::model::history::Event;
use crate::model::name::Name;
use crate::model::queue::Mode;
use crate::model::snapshot::{Record, Scope};
use crate::model::token::Token;
use crate::model::{release, sleepers};

#[derive(Clone, Copy)]
enum Action {
    Arrive,
    Look,
    Land,
    Finish,
    GiveUp,
    Die,
    Tick,
    AttachStep,
    Intervene,
    Suspend,
    Continue,
    CallIdlers,
    MarkAsleep,
}

use Action::*;

/// Each action as often as it should happen. Every run has a mix of its own, which reaches more than one even mix.
fn draw_mix(rng: &mut Rng) -> Vec<Action> {
    let mut mix = [[Arrive; 3].as_slice(), &[Look; 8], &[Land; 5], &[Finish]].concat();
    for action in [Land, Finish, GiveUp, Die, Tick, AttachStep, Intervene, Suspend, Continue, CallIdlers, MarkAsleep] {
        mix.extend(vec![action; [0, 0, 1, 4][rng.usize(..4)]]);
    }
    mix
}

struct Simulation<'a> {
    rng: &'a mut Rng,
    world: World,
    names: Vec<Name>,
    /// Most callers of one run have this mode, so that crowds form.
    usual_mode: Mode,
    suspended: BTreeSet<usize>,
    /// The waiters that have been asked to show that they are awake.
    called: Vec<(Name, Vec<(Token, State)>)>,
}

impl<'a> Simulation<'a> {
    fn new(rng: &'a mut Rng, names: Vec<Name>) -> Self {
        let (world, usual_mode) = (World::new(&names), world::any_mode(rng));
        Self { rng, world, names, usual_mode, suspended: BTreeSet::new(), called: Vec::new() }
    }

    fn sometimes<T>(&mut self, one_in: usize, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
        (self.rng.usize(..one_in) == 0).then(|| make(self.rng))
    }

    fn duration(rng: &mut Rng) -> Duration {
        Duration::from_secs(rng.u64(1..5))
    }

    fn some_names(&mut self) -> Vec<Name> {
        let mut names = self.names.clone();
        self.rng.shuffle(&mut names);
        names.truncate(self.sometimes(3, |rng| rng.usize(2..4)).unwrap_or(1));
        names
    }

    fn any_caller(&mut self, test: impl Fn(&World, &Caller) -> bool) -> Option<usize> {
        let mut those = self.world.those(|caller| test(&self.world, caller));
        those.retain(|index| !self.suspended.contains(index));
        self.rng.choice(those)
    }

    /// Returns `None` if there is nobody to do it, or to do it to.
    fn act(&mut self, action: Action) -> Option<()> {
        match action {
            Arrive => self.arrive(),
            Look => self.any_caller(World::is_awake).map(|index| self.world.look(index))?,
            Land => _ = self.world.land(self.rng),
            Finish => self.any_caller(|_, it| it.is_holding()).map(|index| self.world.leave(index))?,
            GiveUp => self.any_caller(|_, it| it.is_waiting()).map(|index| self.world.leave(index))?,
            Die => self.rng.choice(0..self.world.callers.len()).map(|index| self.world.die(index))?,
            Tick => self.world.store.now = self.world.store.now + Duration::from_secs(1),
            AttachStep => self.attach_step()?,
            Intervene => self.intervene()?,
            Suspend => self.any_caller(|_, it| it.is_waiting()).map(|index| _ = self.suspended.insert(index))?,
            Continue => _ = self.suspended.pop_first(),
            CallIdlers => self.any_caller(|_, it| it.is_waiting()).map(|index| self.call_idlers(index))?,
            MarkAsleep => self.mark_asleep(),
        }
        Some(())
    }

    fn arrive(&mut self) {
        let names = self.some_names();
        let kind = [RUN, RUN, Kind::Lock, Kind::Detached][self.rng.usize(..4)];
        let terms = Terms {
            mode: self.sometimes(3, world::any_mode).unwrap_or(self.usual_mode),
            priority: self.sometimes(4, |rng| rng.i32(-1..3)).unwrap_or(0),
            any: self.sometimes(2, |rng| rng.u16(1..=names.len() as u16)),
            replace: self.sometimes(4, |rng| if rng.bool() { Replace::Waiters } else { Replace::All }),
            ttl: (kind == Kind::Detached).then(|| Self::duration(self.rng)),
            min_hold: self.sometimes(8, Self::duration),
            max_queue: self.sometimes(12, |rng| rng.usize(..3)),
            if_revision: None,
        };
        let mut claim = world::claim(self.rng, kind, terms);
        if let Some(outer) = self.any_caller(|_, it| it.is_holding()).filter(|_| self.rng.usize(..6) == 0) {
            let token = self.world.callers[outer].claim.token();
            claim.entry.within.push(Enclosing { token, position: Position::Foreground });
        }
        self.world.arrive(claim, names);
    }

    fn any_entry(&mut self, test: impl Fn(&Record) -> bool) -> Option<Token> {
        let records = self.world.store.everything().locks.into_iter().flat_map(|lock| lock.records);
        self.rng.choice(records.filter(test).map(|record| record.token).collect::<Vec<_>>())
    }

    /// `run --token`.
    fn attach_step(&mut self) -> Option<()> {
        let under = self.any_entry(|it| it.kind.grace().is_none() && it.grant().is_some())?;
        let claim = world::claim(self.rng, Kind::Step { grace: Duration::ZERO, under }, world::terms(Mode::Exclusive));
        let mut commit = Commit::default();
        let names = acquire::attach_step(&claim.entry, under, &self.world.store.everything(), &mut commit)?.names;
        // With no names it asks for nothing else, should the commit fail.
        let index = self.world.arrive(claim.clone(), Vec::new());
        self.world.propose(commit, Some((index, Caller { claim, names: names.clone(), stage: Stage::Holding(names) })));
        self.world.seen.insert("a step");
        Some(())
    }

    /// `pause`, `resume`, `cancel`, `unlock`, `unlock --force` or `renew`.
    fn intervene(&mut self) -> Option<()> {
        let names = self.some_names();
        let snapshot = self.world.store.read(&names, Scope::ALL, Token::NONE);
        let (lock, by, mut commit) = (&snapshot.locks[0], who(0).user, Commit::default());
        let holders: Vec<_> = lock.holders(snapshot.now).filter(|holder| !holder.is_pause()).collect();
        let holder = self.rng.choice(holders);
        match self.rng.usize(..9) {
            0 => {
                let pause = world::claim(self.rng, Kind::Detached, world::terms(Mode::Exclusive)).entry;
                release::pause(&snapshot, &pause, self.sometimes(2, Self::duration), &mut commit);
            }
            1..4 => snapshot.locks.iter().for_each(|lock| _ = release::resume(&snapshot, lock, &by, &mut commit)),
            4 => release::cancel(&lock.name, self.rng.choice(lock.waiters().collect::<Vec<_>>())?, &by, &mut commit),
            5 => {
                let holder = holder.filter(|it| it.kind.grace().is_none() && it.is_at_work(snapshot.now))?;
                release::unlock(&snapshot, lock, holder, &mut commit);
            }
            6 => release::force(&snapshot, lock, holder?, &by, &mut commit),
            _ => _ = release::renew(&snapshot, lock, holder?, Some(Self::duration(self.rng)), &mut commit),
        }
        self.world.propose(commit, None);
        Some(())
    }

    fn call_idlers(&mut self, index: usize) {
        let Caller { claim, names, .. } = self.world.callers[index].clone();
        for name in names {
            let snapshot = self.world.store.read(std::slice::from_ref(&name), sleepers::CALLED_AT_ONCE, claim.token());
            let mut commit = Commit::default();
            self.called.push((name, sleepers::call(&claim, &snapshot, &mut commit)));
            self.world.propose(commit, None);
        }
    }

    fn mark_asleep(&mut self) {
        for (name, called) in std::mem::take(&mut self.called) {
            let mut commit = Commit::default();
            sleepers::mark_asleep(&called, &self.world.store.lock(&name, Scope::ALL, Token::NONE), &mut commit);
            self.world.propose(commit, None);
        }
    }

    /// Nobody comes any more, and holds and pauses end. Every waiter that is not suspended must be served.
    fn drain(&mut self) {
        self.world.land_all(self.rng);
        for _ in 0..3 * self.world.callers.len() {
            let (snapshot, mut commit) = (self.world.store.everything(), Commit::default());
            snapshot.locks.iter().for_each(|lock| _ = release::resume(&snapshot, lock, &who(0).user, &mut commit));
            self.world.propose(commit, None);
            self.world.those(Caller::is_holding).into_iter().for_each(|index| self.world.leave(index));
            self.world.store.now = self.world.store.now + Duration::from_secs(10);
            self.world.settle(self.rng, &self.suspended);
            if self.any_caller(|_, it| it.is_holding()).is_some() {
                continue;
            }
            let Some(waiter) = self.any_caller(|_, it| it.is_waiting()) else { return };
            self.call_idlers(waiter);
            self.world.settle(self.rng, &self.suspended);
            self.mark_asleep();
        }
        panic!("waiters are stuck: {:#?}", self.world.store.everything());
    }

    fn check_nothing_is_left_but_history(&mut self) {
        self.world.store.now = self.world.store.now + Duration::from_secs(10);
        for _ in 0..self.world.callers.len() {
            let mut commit = Commit::default();
            release::clear_dead(&self.world.store.everything(), &mut commit);
            self.world.store.apply(&commit);
        }
        let left = self.world.store.everything();
        assert!(left.locks.iter().all(|lock| lock.records.is_empty()), "{left:#?}");
        for (name, holder) in &self.world.grants {
            let is_its =
                |event: &&Event| matches!(event, Event::Hold(its, it) if its == name && it.token == holder.token);
            assert_eq!(self.world.store.history.iter().filter(is_its).count(), 1, "the history of {holder:?}");
        }
    }
}

#[test]
fn any_mix_of_calls_is_safe_and_fair_and_serves_everyone() {
    let mut seen = BTreeSet::new();
    for_seeds(100, |rng| {
        let names = world::names(rng.usize(1..5));
        let (mix, mut order) = (draw_mix(rng), rng.fork());
        let mut simulation = Simulation::new(rng, names);
        for _ in 0..200 {
            simulation.act(mix[order.usize(..mix.len())]);
            promises::check_state(&simulation.world);
        }
        simulation.drain();
        simulation.suspended.clear();
        simulation.drain();
        simulation.check_nothing_is_left_but_history();
        seen.extend(simulation.world.seen);
    });
    let expected = [
        "a conflict",
        "a holder passes a waiter",
        "a job is replaced",
        "a read that is too short",
        "a sleeper is passed",
        "a step",
        "a waiter is replaced",
    ];
    assert_eq!(seen, expected.into());
}

#[test]
fn a_step_that_attaches_as_its_hold_dies_runs_beside_no_reader() {
    for_seeds(20, |rng| {
        let names = world::names(1);
        let mut simulation = Simulation::new(rng, names.clone());
        for (kind, mode) in [(Kind::Lock, Mode::Exclusive), (RUN, Mode::Shared), (RUN, Mode::Shared)] {
            simulation.world.arrive(world::claim(simulation.rng, kind, world::terms(mode)), names.clone());
            simulation.world.settle(simulation.rng, &BTreeSet::new());
        }
        simulation.attach_step().unwrap();
        simulation.world.die(0);
        // The second reader leaves the first slot, which is the step's, to the first reader.
        simulation.world.look(2);
        simulation.world.land_all(simulation.rng);
        promises::check_state(&simulation.world);
    });
}
