//! What /proc shows of processes. Under `hidepid` it shows nothing of other users'.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::RawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::Duration;

use procfs::FromRead;
use procfs::process::{FDPermissions, FDTarget, Process, Stat, StatFlags};
use rustix::fs::RawDir;

use super::boot;
use super::role::Role;
use crate::exit::Exit;
use crate::sys::clock::{Instant, backoff};
use crate::sys::path::identity;

#[derive(Clone, Debug)]
pub struct Info {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// The foreground group of its terminal, if it has one.
    pub foreground_group: Option<i32>,
    /// At most 15 bytes of the program's name.
    pub name: String,
    pub activity: Activity,
    /// Since boot, to a hundredth of a second.
    pub started: Duration,
    pub has_execed: bool,
    ignored_signals: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Running,
    Sleeping,
    Stopped,
    /// It has not been reaped yet. The status is 0 to those who may not see it.
    Ended(Exit),
}

impl Info {
    pub fn ignores(&self, signal: i32) -> bool {
        self.ignored_signals & 1 << (signal - 1) != 0
    }

    pub fn is_mutex(&self) -> bool {
        self.name == "mutex" || Role::ALL.into_iter().any(|role| self.has_role(role))
    }

    pub fn has_role(&self, role: Role) -> bool {
        role.name().to_bytes() == self.name.as_bytes()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.activity, Activity::Ended(_))
    }
}

fn stat(pid: i32) -> Option<Stat> {
    Stat::from_read(StatFile::open(pid)?.0).ok()
}

pub fn info(pid: i32) -> Option<Info> {
    let stat = stat(pid)?;
    Some(Info {
        pid,
        parent: stat.ppid,
        group: stat.pgrp,
        session: stat.session,
        foreground_group: (stat.tty_nr != 0).then_some(stat.tpgid),
        activity: match stat.state {
            // A process whose first thread has exited looks like a zombie.
            'Z' | 'X' if stat.num_threads <= 1 => Activity::Ended(Exit::from_wait_status(stat.exit_code.unwrap_or(0))),
            'R' | 'D' => Activity::Running,
            'T' => Activity::Stopped,
            _ => Activity::Sleeping,
        },
        started: boot::machine_time(Duration::from_millis(stat.starttime * 1000 / procfs::ticks_per_second())),
        has_execed: stat.flags & StatFlags::PF_FORKNOEXEC.bits() == 0,
        ignored_signals: stat.sigignore,
        name: stat.comm,
    })
}

/// An open /proc/PID/stat, for a caller that asks in a hurry. Each read from its start is fresh.
pub struct StatFile(File);

impl StatFile {
    pub fn open(pid: i32) -> Option<Self> {
        File::open(format!("/proc/{pid}/stat")).ok().map(Self)
    }

    pub fn is_stopped(&self) -> bool {
        let mut start = [0; 128];
        let _ = self.0.read_at(&mut start, 0);
        // The state follows the name, which is in brackets.
        start.rsplit(|&byte| byte == b')').next().is_some_and(|fields| fields.starts_with(b" T"))
    }
}

/// For this process it does not ask /proc, where the first look at a process is slow.
pub fn parent_of(pid: i32) -> Option<i32> {
    if pid == std::process::id().cast_signed() { Some(nix::unistd::getppid().as_raw()) } else { Some(stat(pid)?.ppid) }
}

/// That process, its parent, and so on up.
pub fn lineage(mut pid: i32) -> impl Iterator<Item = Info> {
    std::iter::from_fn(move || info(pid).inspect(|process| pid = process.parent))
}

/// Empty if it cannot be read. `fs::read_dir` would start the C library's allocator, which is slow.
fn numbered(directory: &str) -> Vec<i32> {
    let Ok(directory) = File::open(directory) else { return Vec::new() };
    let (mut buffer, mut numbers) = (Vec::with_capacity(8192), Vec::new());
    let mut entries = RawDir::new(directory, buffer.spare_capacity_mut());
    while let Some(Ok(entry)) = entries.next() {
        numbers.extend(entry.file_name().to_string_lossy().parse::<i32>());
    }
    numbers
}

fn all_pids() -> Vec<i32> {
    numbered("/proc")
}

/// Oldest first, with those that /proc hides.
pub fn children(pid: i32) -> Vec<i32> {
    let of_thread = |thread| fs::read_to_string(format!("/proc/{pid}/task/{thread}/children"));
    let lists: Vec<_> = numbered(&format!("/proc/{pid}/task")).into_iter().flat_map(of_thread).collect();
    if lists.is_empty() {
        // The process is hidden, or the kernel was built without these lists.
        return all_pids().into_iter().filter(|&child| stat(child).is_some_and(|stat| stat.ppid == pid)).collect();
    }
    lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|child| child.parse().ok()).collect()
}

/// The processes that were started with this `NAME=VALUE` in their environment.
pub fn started_with(assignment: &str) -> Vec<Info> {
    let has_it = |&pid: &i32| environment(pid).split(|&byte| byte == 0).any(|it| it == assignment.as_bytes());
    all_pids().into_iter().filter(has_it).filter_map(info).collect()
}

fn environment(pid: i32) -> Vec<u8> {
    // A program has no address for its code until its exec is complete.
    let may_have_one = |stat: Stat| stat.vsize > 0 && (stat.startcode == 0 || stat.env_start != stat.env_end);
    let (began, mut bytes) = (Instant::now(), Vec::new());
    while let Ok(mut file) = File::open(format!("/proc/{pid}/environ")) {
        bytes.clear();
        // An exec empties the open file, which may cut a reading short.
        let is_whole =
            file.read_to_end(&mut bytes).is_ok_and(|length| length > 0) && file.read_exact_at(&mut [0], 0).is_ok();
        if is_whole || !stat(pid).is_some_and(may_have_one) || began.elapsed() > Duration::from_secs(1) {
            break;
        }
        std::thread::sleep(backoff(began, Duration::from_millis(20)));
    }
    bytes
}

/// `None` if /proc does not say.
pub fn own_thread_count() -> Option<i64> {
    // The directory has a link for each thread. An emulator's own threads are there too, but not in the count that it reports.
    match fs::metadata("/proc/self/task") {
        Ok(threads) if threads.nlink() == 3 => Some(1),
        _ => Some(stat(std::process::id().cast_signed())?.num_threads),
    }
}

pub fn command_line(pid: i32) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}

pub fn working_directory(pid: i32) -> PathBuf {
    format!("/proc/{pid}/cwd").into()
}

pub fn own_descriptors() -> Vec<RawFd> {
    numbered("/proc/self/fd")
}

/// A name for what a process has as its stdin, such as `/dev/null` or `pipe:[1234]`.
pub fn stdin(pid: i32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/fd/0")).ok()
}

pub struct PipeEnd {
    pub pipe: u64,
    pub fd: RawFd,
    pub writes: bool,
}

/// `None` if the process is another user's.
pub fn pipe_ends(pid: i32) -> Option<Vec<PipeEnd>> {
    let open = Process::new(pid).ok()?.fd().ok()?.flatten();
    let ends = open.filter_map(|file| match file.target {
        FDTarget::Pipe(pipe) => Some(PipeEnd { pipe, fd: file.fd, writes: file.mode().contains(FDPermissions::WRITE) }),
        _ => None,
    });
    Some(ends.collect())
}

/// Whether the reader's stdin is a pipe that the writer writes to, as in a pipeline.
pub fn feeds(writer: i32, reader: i32) -> bool {
    let ends = |pid| pipe_ends(pid).unwrap_or_default().into_iter();
    ends(reader).any(|its| its.fd == 0 && ends(writer).any(|it| it.writes && it.pipe == its.pipe))
}

/// The numbers under which a process has this file open.
fn descriptors_on(pid: i32, file: &Metadata) -> impl Iterator<Item = OsString> {
    let open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    open.filter(|fd| fs::metadata(fd.path()).is_ok_and(|it| identity(&it) == identity(file))).map(|fd| fd.file_name())
}

/// Some process that has this file open.
pub fn user_of(file: &Metadata, except: impl Fn(&Info) -> bool) -> Option<Info> {
    let has_it = |&pid: &i32| descriptors_on(pid, file).next().is_some();
    all_pids().into_iter().filter(has_it).filter_map(info).find(|process| !except(process))
}

/// Some process that has a flock on this file, even if another took it.
pub fn flock_holder_of(file: &Metadata) -> Option<Info> {
    let details = |pid: i32, fd: OsString| fs::read_to_string(format!("/proc/{pid}/fdinfo/{}", fd.display()));
    let has_it = |&pid: &i32| descriptors_on(pid, file).any(|fd| details(pid, fd).is_ok_and(|it| it.contains("FLOCK")));
    all_pids().into_iter().filter(has_it).find_map(info)
}

/// A directory that every process of this PID namespace can open, for marks about its processes.
pub fn open_process_table() -> io::Result<File> {
    File::open("/proc")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_process_is_found_by_its_environment_in_the_middle_of_an_exec() {
        let (script, mark) = (r#"exec sh -c "$0" "$0""#, std::process::id().to_string());
        let mut shell = Command::new("sh").args(["-c", script, script]).env("MARK", &mark).spawn().unwrap();
        let missed = (0..200).filter(|_| started_with(&format!("MARK={mark}")).is_empty()).count();
        shell.kill().unwrap();
        shell.wait().unwrap();
        assert_eq!(missed, 0);
    }
}
