//! `trace BINARY COMMAND...` runs a command, and prints the functions of BINARY that any process
//! below it enters, in the order of their first use. It reads the functions from stdin, as lines
//! of a hexadecimal address and a name.
//!
//! Each function gets a breakpoint that is removed at its first hit, so the traced processes keep
//! nearly their own pace, and their timers do not fire as they would under single-stepping.

use std::collections::HashMap;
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

#[derive(Default)]
struct Function {
    /// Several, where the compiler has merged identical functions. Emptied once printed.
    names: Vec<String>,
    /// What the breakpoint replaces.
    first_byte: [u8; 1],
}

/// By address.
type Functions = HashMap<u64, Function>;

fn main() -> Result<()> {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let (binary, command) = arguments.split_first().context("usage: trace BINARY COMMAND...")?;
    let binary = fs::canonicalize(binary)?;
    let mut functions = read_functions()?;
    let root = start_traced(command)?;

    loop {
        // A process may be killed while it is stopped here, so the requests about it may fail.
        let _ = match waitpid(None, Some(WaitPidFlag::__WALL)) {
            Err(Errno::ECHILD) => return Ok(()),
            Err(error) => return Err(error.into()),
            Ok(WaitStatus::PtraceEvent(pid, _, event)) => {
                let runs_binary = || fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|path| path == binary);
                if event == libc::PTRACE_EVENT_EXEC && runs_binary() {
                    set_breakpoints(pid, &mut functions)?;
                }
                ptrace::cont(pid, None)
            }
            Ok(WaitStatus::Stopped(pid, Signal::SIGTRAP)) => {
                let _ = pass_breakpoint(pid, &mut functions);
                ptrace::cont(pid, None)
            }
            Ok(WaitStatus::Stopped(pid, signal)) => ptrace::cont(pid, signal),
            Ok(end) => {
                ensure!(end.pid() != Some(root) || end == WaitStatus::Exited(root, 0), "the command failed: {end:?}");
                Ok(())
            }
        };
    }
}

fn read_functions() -> Result<Functions> {
    let mut functions = Functions::new();
    for line in io::stdin().lines() {
        let line = line?;
        let (address, name) = line.split_once(' ').context("expected an address and a name")?;
        functions.entry(u64::from_str_radix(address, 16)?).or_default().names.push(name.to_owned());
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

fn set_breakpoints(pid: Pid, functions: &mut Functions) -> Result<()> {
    let memory = memory(pid)?;
    for (&address, function) in functions.iter_mut().filter(|(_, function)| !function.names.is_empty()) {
        memory.read_exact_at(&mut function.first_byte, address)?;
        memory.write_all_at(&[INT3], address)?;
    }
    Ok(())
}

/// Prints the function at which `pid` has stopped, and sets it back to that function's first instruction.
fn pass_breakpoint(pid: Pid, functions: &mut Functions) -> Result<()> {
    let mut registers = ptrace::getregs(pid)?;
    registers.rip -= 1;
    let function = functions.get_mut(&registers.rip).context("not at a breakpoint")?;
    function.names.drain(..).for_each(|name| println!("{name}"));
    memory(pid)?.write_all_at(&function.first_byte, registers.rip)?;
    Ok(ptrace::setregs(pid, registers)?)
}

fn memory(pid: Pid) -> io::Result<File> {
    File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))
}
