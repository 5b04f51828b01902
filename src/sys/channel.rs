//! Typed messages between two processes, each of which learns when the other has ended.

use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use minicbor::{Decode, Encode};
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, MsgFlags, Shutdown, SockFlag, SockType, recv, send, shutdown, socketpair};

/// One end, which sends `Out` and receives `In`.
pub struct Channel<Out, In> {
    socket: OwnedFd,
    messages: PhantomData<(Out, In)>,
}

pub enum Received<T> {
    Message(T),
    Nothing,
    /// The other end is closed, and all that it sent has been received.
    Closed,
}

pub fn pair<A, B>() -> nix::Result<(Channel<A, B>, Channel<B, A>)> {
    let (one, other) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
    Ok((Channel { socket: one, messages: PhantomData }, Channel { socket: other, messages: PhantomData }))
}

impl<Out: Encode<()>, In: for<'a> Decode<'a, ()>> Channel<Out, In> {
    /// Waits for room. A message to a closed end is dropped, since `receive` reports that.
    pub fn send(&self, message: &Out) {
        self.send_with(message, MsgFlags::empty());
    }

    /// Drops the message, and returns false, if the other process has stopped reading.
    pub fn offer(&self, message: &Out) -> bool {
        self.send_with(message, MsgFlags::MSG_DONTWAIT)
    }

    fn send_with(&self, message: &Out, flags: MsgFlags) -> bool {
        let bytes = minicbor::to_vec(message).expect("writing to memory does not fail");
        loop {
            match send(self.socket.as_raw_fd(), &bytes, flags | MsgFlags::MSG_NOSIGNAL) {
                Err(Errno::EINTR) => {}
                sent => return sent.is_ok(),
            }
        }
    }

    /// Never waits.
    pub fn receive(&self) -> Received<In> {
        let measure = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_PEEK | MsgFlags::MSG_TRUNC;
        let peek = || recv(self.socket.as_raw_fd(), &mut [0], measure);
        // A reset means that the other end closed with messages unread. Its own may still be there.
        match peek().or_else(|error| if error == Errno::ECONNRESET { peek() } else { Err(error) }) {
            Ok(0) | Err(Errno::ECONNRESET) => Received::Closed,
            Err(_) => Received::Nothing,
            Ok(length) => {
                let mut bytes = vec![0; length];
                let received = recv(self.socket.as_raw_fd(), &mut bytes, MsgFlags::MSG_DONTWAIT);
                received.ok().and_then(|_| minicbor::decode(&bytes).ok()).map_or(Received::Nothing, Received::Message)
            }
        }
    }

    /// Looks to the other process as if this one had ended.
    pub fn hang_up(&self) {
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Write);
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
