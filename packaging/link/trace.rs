//! `trace BINARY COMMAND...` runs a command, and prints the functions of BINARY that any process
//! below it enters, in the order to link them in. It reads the functions from stdin, as lines of
//! a hexadecimal address and a name.
//!
//! The order is that of first use. A forked process maps its code anew, so in the first call of
//! BINARY, which matters most, a function goes with the last of its processes to use it.
//!
//! Each function gets a breakpoint that is removed at its first hit, so the traced processes keep
//! nearly their own pace, and their timers do not fire as they would under single-stepping.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

/// The breakpoint instruction of x86-64.
const INT3: u8 = 0xcc;

struct Function {
    /// Several, where the compiler has merged identical functions.
    names: Vec<String>,
    /// What the breakpoint replaces.
    first_byte: Option<u8>,
}

struct Trace {
    /// By address.
    functions: HashMap<u64, Function>,
    /// The addresses of those that have been used.
    order: Vec<u64>,
    calls: usize,
}

fn main() -> Result<()> {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let (binary, command) = arguments.split_first().context("usage: trace BINARY COMMAND...")?;
    let binary = fs::canonicalize(binary)?;
    let mut trace = Trace { functions: read_functions()?, order: Vec::new(), calls: 0 };
    let root = start_traced(command)?;

    loop {
        // A process may be killed while it is stopped here, so the requests about it may fail.
        let _ = match waitpid(None, Some(WaitPidFlag::__WALL)) {
            Err(Errno::ECHILD) => break,
            Err(error) => return Err(error.into()),
            Ok(WaitStatus::PtraceEvent(pid, _, event)) => {
                if fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|path| path == binary) {
                    let _ = if event == libc::PTRACE_EVENT_EXEC { trace.begin_call(pid) } else { trace.note_fork(pid) };
                }
                ptrace::cont(pid, None)
            }
            Ok(WaitStatus::Stopped(pid, Signal::SIGTRAP)) => {
                let _ = trace.pass_breakpoint(pid);
                ptrace::cont(pid, None)
            }
            Ok(WaitStatus::Stopped(pid, signal)) => ptrace::cont(pid, signal),
            Ok(end) => {
                ensure!(end.pid() != Some(root) || end == WaitStatus::Exited(root, 0), "the command failed: {end:?}");
                Ok(())
            }
        };
    }
    ensure!(!trace.order.is_empty(), "no function was traced");
    trace.order.iter().flat_map(|address| &trace.functions[address].names).for_each(|name| println!("{name}"));
    Ok(())
}

fn read_functions() -> Result<HashMap<u64, Function>> {
    let mut functions = HashMap::new();
    for line in io::stdin().lines() {
        let line = line?;
        let (address, name) = line.split_once(' ').context("expected an address and a name")?;
        let function = functions.entry(u64::from_str_radix(address, 16)?);
        function.or_insert(Function { names: Vec::new(), first_byte: None }).names.push(name.to_owned());
    }
    Ok(functions)
}

fn start_traced(command: &[OsString]) -> Result<Pid> {
    // The shell holds the command back until `child`, and with it the shell's stdin, is dropped.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"read -r _; exec "$@" >&2"#, "sh"]).args(command);
    let child = shell.stdin(Stdio::piped()).spawn()?;
    let pid = Pid::from_raw(child.id().cast_signed());
    let descendants = Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK | Options::PTRACE_O_TRACECLONE;
    ptrace::seize(pid, descendants | Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_EXITKILL)?;
    Ok(pid)
}

impl Trace {
    /// Sets a breakpoint on each function that has not been used yet.
    fn begin_call(&mut self, pid: Pid) -> Result<()> {
        self.calls += 1;
        let (memory, used) = (memory(pid)?, HashSet::<_>::from_iter(&self.order));
        for (address, function) in self.functions.iter_mut().filter(|(address, _)| !used.contains(address)) {
            let mut byte = [0];
            memory.read_exact_at(&mut byte, *address)?;
            function.first_byte = Some(byte[0]);
            memory.write_all_at(&[INT3], *address)?;
        }
        Ok(())
    }

    /// In the first call, sets the breakpoints that have been hit again. It is called for both sides of a fork.
    fn note_fork(&self, pid: Pid) -> Result<()> {
        let memory = memory(pid)?;
        let mut again = self.order.iter().filter(|_| self.calls == 1);
        Ok(again.try_for_each(|&address| memory.write_all_at(&[INT3], address))?)
    }

    /// Records the function at which `pid` has stopped, and sets it back to that function's first instruction.
    fn pass_breakpoint(&mut self, pid: Pid) -> Result<()> {
        let mut registers = ptrace::getregs(pid)?;
        registers.rip -= 1;
        let address = registers.rip;
        let first_byte = self.functions.get(&address).and_then(|it| it.first_byte).context("not at a breakpoint")?;
        if self.calls == 1 {
            self.order.retain(|&used| used != address);
        }
        if !self.order.contains(&address) {
            self.order.push(address);
        }
        memory(pid)?.write_all_at(&[first_byte], address)?;
        Ok(ptrace::setregs(pid, registers)?)
    }
}

fn memory(pid: Pid) -> io::Result<File> {
    File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))
}
