//! What can happen to any server.

use std::thread;

use fastrand::Rng;

use crate::harness::{LEASE, Server, Signal};
use crate::remote::proxy::{Link, Proxy};

/// Half of these end well within a lease, and the others may outlast it.
fn a_while(rng: &mut Rng) {
    thread::sleep(LEASE.mul_f64(rng.f64() * if rng.bool() { 0.3 } else { 2.0 }));
}

pub fn freeze(rng: &mut Rng, server: &Server) {
    server.signal(Signal::SIGSTOP);
    a_while(rng);
    server.signal(Signal::SIGCONT);
}

pub fn restart(rng: &mut Rng, server: &mut Server) {
    server.kill();
    a_while(rng);
    server.start();
}

pub fn cut(rng: &mut Rng, proxy: &Proxy) {
    proxy.set([Link::Broken, Link::Stalled, Link::OneWay][rng.usize(..3)]);
    a_while(rng);
    proxy.set(Link::Up);
}
