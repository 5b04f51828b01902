//! A network between one host and the server, which the test can break.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use crate::harness::{Store, eventually, unused_address};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Link {
    #[default]
    Up,
    /// Connections are closed, old and new.
    Broken,
    /// Connections stay open, and nothing moves until the link changes.
    Stalled,
    /// Requests arrive, and their replies vanish.
    OneWay,
}

#[derive(Default)]
struct State {
    link: Link,
    /// How many more replies pass before one is lost, with its connection.
    replies_before_loss: Option<usize>,
    /// What the link becomes as soon as a request has this text in it.
    trigger: Option<(&'static str, Link)>,
    /// Where new connections go, if not to the first server.
    switched_to: Option<SocketAddr>,
    /// The most bytes that have come from the server between two requests.
    longest_reply: usize,
    reply_so_far: usize,
    /// How long each reply takes.
    delay: Duration,
    clients: Vec<TcpStream>,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

impl Proxy {
    /// A proxy, and the same locks as `store` seen through it.
    pub fn before(store: &Store) -> (Self, Store) {
        let server = store.address.split(['/', '?']).nth(2).unwrap();
        let proxy = Self::to(server.parse().unwrap());
        let store = Store::at(store.address.replace(server, &proxy.address.to_string()));
        (proxy, store)
    }

    pub fn to(server: SocketAddr) -> Self {
        let address = unused_address();
        let listener = TcpListener::bind(address).unwrap();
        let proxy = Self { address, shared: Arc::default() };
        let shared = Arc::clone(&proxy.shared);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.state.lock().unwrap();
                if state.closed {
                    return;
                }
                let Ok(server) = TcpStream::connect(state.switched_to.unwrap_or(server)) else { continue };
                state.clients.retain(|earlier| earlier.peer_addr().is_ok());
                state.clients.push(client.try_clone().unwrap());
                for (from, to, replies) in [(&client, &server, false), (&server, &client, true)] {
                    let (from, to, shared) = (from.try_clone().unwrap(), to.try_clone().unwrap(), Arc::clone(&shared));
                    thread::spawn(move || shared.carry(from, to, replies));
                }
            }
        });
        proxy
    }

    pub fn set(&self, link: Link) {
        let mut state = self.shared.state.lock().unwrap();
        state.link = link;
        if link == Link::Broken {
            for client in state.clients.drain(..) {
                let _ = client.shutdown(Shutdown::Both);
            }
        }
        self.shared.changed.notify_all();
    }

    /// Sends new connections to another server, and leaves the open ones alone.
    pub fn switch_to(&self, server: SocketAddr) {
        self.shared.state.lock().unwrap().switched_to = Some(server);
    }

    pub fn delay_replies(&self, delay: Duration) {
        self.shared.state.lock().unwrap().delay = delay;
    }

    pub fn longest_reply(&self) -> usize {
        self.shared.state.lock().unwrap().longest_reply
    }

    /// Runs `cause`, and returns once a request with `text` in it has turned the link into `link`.
    #[track_caller]
    pub fn set_at_request<T>(&self, text: &'static str, link: Link, cause: impl FnOnce() -> T) -> T {
        self.shared.state.lock().unwrap().trigger = Some((text, link));
        let result = cause();
        eventually("the request is sent", || self.shared.state.lock().unwrap().trigger.is_none());
        result
    }

    /// Runs `attempt` with its first reply lost, then with its second, and so on to its last.
    /// The server has acted on the request by then, and the client cannot know.
    pub fn lose_each_reply(&self, mut attempt: impl FnMut()) {
        for passed in 0.. {
            self.shared.state.lock().unwrap().replies_before_loss = Some(passed);
            attempt();
            if self.shared.state.lock().unwrap().replies_before_loss.take().is_some() {
                assert!(passed > 0, "the attempt never used the proxy");
                return;
            }
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Link::Broken);
        self.shared.state.lock().unwrap().closed = true;
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn carry(&self, mut from: TcpStream, mut to: TcpStream, replies: bool) {
        let _ = to.set_nodelay(true);
        let mut buffer = [0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let mut state = self.state.lock().unwrap();
            let is_sent = |text| !replies && String::from_utf8_lossy(&buffer[..length]).contains(text);
            if let Some((_, link)) = state.trigger.take_if(|(text, _)| is_sent(*text)) {
                state.link = link;
            }
            state.reply_so_far = if replies { state.reply_so_far + length } else { 0 };
            state.longest_reply = state.longest_reply.max(state.reply_so_far);
            if replies && state.link == Link::OneWay {
                continue;
            }
            let delay = if replies { state.delay } else { Duration::ZERO };
            drop(state);
            thread::sleep(delay);
            if !self.lets_pass(replies) || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = from.shutdown(Shutdown::Both);
        let _ = to.shutdown(Shutdown::Both);
    }

    fn lets_pass(&self, reply: bool) -> bool {
        let state = self.state.lock().unwrap();
        let mut state = self.changed.wait_while(state, |state| state.link == Link::Stalled).unwrap();
        if let Some(left) = state.replies_before_loss.filter(|_| reply) {
            state.replies_before_loss = left.checked_sub(1);
            return left > 0;
        }
        state.link != Link::Broken
    }
}
