//! A slow network between the callers and a server.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::unused_address;

/// An address from which `server` is `round_trip` away. It serves until this program ends.
pub fn start(server: SocketAddr, round_trip: Duration) -> SocketAddr {
    let address = unused_address();
    let listener = TcpListener::bind(address).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(server).unwrap();
            carry(client.try_clone().unwrap(), server.try_clone().unwrap(), round_trip / 2);
            carry(server, client, round_trip / 2);
        }
    });
    address
}

/// One thread reads and another writes, so that data sent close together also arrives close together.
fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        let _ = to.set_nodelay(true);
        for (due, data) in receiver {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&data);
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}
