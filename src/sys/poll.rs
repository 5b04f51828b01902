//! Sleeping until a descriptor is ready or a deadline comes.

use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::clock::Instant;
use super::os;

/// Says which of `fds` can be read or have lost their other end.
pub fn wait(fds: &[BorrowedFd], until: Option<Instant>) -> nix::Result<Vec<bool>> {
    let mut polled: Vec<_> = fds.iter().map(|&fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    match os::boot::poll(&mut polled, until.map(Instant::remaining)) {
        Ok(()) | Err(Errno::EINTR) => Ok(polled.iter().map(|fd| fd.any() != Some(false)).collect()),
        Err(error) => Err(error),
    }
}

/// [`wait`], for a caller that also has a connection to listen to.
#[cfg(feature = "server")]
pub async fn ready(fds: &[BorrowedFd<'_>], until: Option<Instant>) -> std::io::Result<()> {
    use std::task::Poll;
    use tokio::io::{Interest, unix::AsyncFd};

    let timer = until.map(|until| os::boot::timer(until.remaining())).transpose()?;
    let all = fds.iter().copied().chain(timer.as_ref().map(AsFd::as_fd));
    // SAFETY: a borrowed descriptor stays open, and the same, for as long as it is borrowed.
    let all = all.map(|fd| Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?));
    let all = all.collect::<std::io::Result<Vec<_>>>()?;
    let any = |cx: &mut std::task::Context| all.iter().any(|fd| fd.poll_read_ready(cx).is_ready());
    std::future::poll_fn(|cx| if any(cx) { Poll::Ready(Ok(())) } else { Poll::Pending }).await
}

pub fn is_ready(fd: impl AsFd) -> bool {
    poll(&mut [PollFd::new(fd.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}

/// Whether a line can be written without waiting.
pub fn has_room(fd: impl AsFd) -> bool {
    poll(&mut [PollFd::new(fd.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1)
}
