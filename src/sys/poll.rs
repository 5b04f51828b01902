//! Sleeping until a descriptor is ready or a deadline comes.

use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::clock::Instant;

/// Readable from `moment` on. Unlike poll's timeout, it counts time in suspend.
fn alarm(moment: Instant) -> nix::Result<TimerFd> {
    let timer = TimerFd::new(ClockId::CLOCK_BOOTTIME, TimerFlags::TFD_CLOEXEC)?;
    timer.set(Expiration::OneShot(moment.timer_value().into()), TimerSetTimeFlags::empty())?;
    Ok(timer)
}

/// Says which of `fds` can be read or have lost their other end.
pub fn wait(fds: &[BorrowedFd], until: Option<Instant>) -> nix::Result<Vec<bool>> {
    let alarm = until.map(alarm).transpose()?;
    let all = fds.iter().copied().chain(alarm.as_ref().map(AsFd::as_fd));
    let mut polled: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    match poll(&mut polled, PollTimeout::NONE) {
        Ok(_) | Err(Errno::EINTR) => Ok(polled[..fds.len()].iter().map(|fd| fd.any() != Some(false)).collect()),
        Err(error) => Err(error),
    }
}

/// `wait`, for a caller that also has a connection to listen to.
#[cfg(feature = "remote")]
pub async fn ready(fds: &[BorrowedFd<'_>], until: Option<Instant>) -> std::io::Result<()> {
    use std::task::Poll;
    use tokio::io::{Interest, unix::AsyncFd};

    let alarm = until.map(alarm).transpose()?;
    let all = fds.iter().copied().chain(alarm.as_ref().map(AsFd::as_fd));
    // SAFETY: a borrowed descriptor stays open, and the same, for as long as it is borrowed.
    let all = all.map(|fd| Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?));
    let all = all.collect::<std::io::Result<Vec<_>>>()?;
    let any = |cx: &mut std::task::Context| all.iter().any(|fd| fd.poll_read_ready(cx).is_ready());
    std::future::poll_fn(|cx| if any(cx) { Poll::Ready(Ok(())) } else { Poll::Pending }).await
}

pub fn is_ready(fd: impl AsFd) -> bool {
    poll(&mut [PollFd::new(fd.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}
