//! The binary, with a disk that may be full and a consumer that may stall.

use std::{
    io::{Read, Write},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::trouble::{Disk, Trouble};
use crate::bed::{Bed, Outcome, terminate, words};

/// Where this stands in the input, the producer waits for over a second.
pub const PAUSE: char = '\0';
const GOAL_POLL: Duration = Duration::from_millis(100);
/// Far past what a starved machine needs.
const HUNG_AFTER: Duration = Duration::from_secs(300);

/// Whether a command that never ends by itself has done its work.
pub type Goal<'a> = &'a dyn Fn() -> bool;

pub struct Process<'a> {
    /// Gone once it is reached, when the process gets SIGTERM.
    pub goal: Option<Goal<'a>>,
    child: Child,
    started: Instant,
    stdout: Option<JoinHandle<Vec<u8>>>,
    /// Stderr ends when the process does.
    ending: Receiver<Vec<u8>>,
    stderr: Option<Vec<u8>>,
    first_byte: Receiver<()>,
    /// The consumer stalls after the first byte for as long as this is held.
    stall: Option<Sender<()>>,
}

impl Process<'_> {
    pub fn start(bed: &Bed, line: &str, input: &str, trouble: &Trouble) -> Self {
        let mut child = command(bed, line, trouble).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_owned());
        let (mut stdout, mut stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let ((ended, ending), (began, first_byte)) = (mpsc::channel(), mpsc::channel());
        let (stall, resumed) = mpsc::channel::<()>();
        thread::spawn(move || {
            input.split(PAUSE).enumerate().try_for_each(|(at, part)| {
                thread::sleep(Duration::from_millis(if at == 0 { 0 } else { 1100 }));
                stdin.write_all(part.as_bytes())
            })
        });
        thread::spawn(move || {
            let mut bytes = Vec::new();
            stderr.read_to_end(&mut bytes).unwrap();
            ended.send(bytes)
        });
        let stdout = thread::spawn(move || {
            let mut bytes = Vec::new();
            if stdout.by_ref().take(1).read_to_end(&mut bytes).unwrap() == 1 && began.send(()).is_ok() {
                resumed.recv().ok();
            }
            stdout.read_to_end(&mut bytes).unwrap();
            bytes
        });
        let stall = trouble.stalled_consumer.then_some(stall);
        Self {
            goal: None,
            child,
            started: Instant::now(),
            stdout: Some(stdout),
            ending,
            stderr: None,
            first_byte,
            stall,
        }
    }

    pub fn ends_within(&mut self, time: Duration) -> bool {
        if self.stderr.is_none() {
            let time = if self.goal.is_some() { GOAL_POLL } else { time };
            if self.goal.take_if(|is_reached| is_reached()).is_some() {
                self.terminate();
            }
            match self.ending.recv_timeout(time) {
                Err(RecvTimeoutError::Timeout) if self.started.elapsed() > HUNG_AFTER => {
                    self.kill();
                    panic!("it hung, and had said: {}", String::from_utf8_lossy(&self.ending.recv().unwrap()));
                }
                received => self.stderr = received.ok(),
            }
        }
        self.stderr.is_some()
    }

    pub fn has_met_the_stall(&self) -> bool {
        self.stall.is_some() && self.first_byte.try_recv().is_ok()
    }

    pub fn resume_consumer(&mut self) {
        self.stall = None;
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
    }

    pub fn terminate(&self) {
        terminate(&self.child);
    }

    pub fn finish(mut self) -> Outcome {
        self.resume_consumer();
        while !self.ends_within(Duration::from_secs(1)) {}
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let (stdout, stderr) = (self.stdout.take().unwrap().join().unwrap(), self.stderr.take().unwrap());
        Outcome { code: self.child.wait().unwrap().code(), stdout: text(stdout), stderr: text(stderr) }
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn command(bed: &Bed, line: &str, trouble: &Trouble) -> Command {
    let usual = bed.command(&words(line));
    let program = std::env::var_os("BQFERRY_BIN").unwrap_or_else(|| usual.get_program().into());
    let script = trouble.disk.map(|disk| match disk {
        Disk::Blocks(blocks) => format!(r#"trap "" XFSZ; ulimit -f {blocks}; exec "$0" "$@""#),
        Disk::StdoutFull => r#"exec "$0" "$@" >/dev/full"#.into(),
    });
    let mut command = Command::new(if script.is_some() { "sh".into() } else { program.clone() });
    if let Some(script) = script {
        command.args(["-c", &script]).arg(program);
    }
    for (name, value) in usual.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    // Deadlines are short only where one has to run out, so that a slow machine fails nothing else.
    command.env("BQFERRY_REQUEST_TIMEOUT", if trouble.has("silence") { "0.5" } else { "120" });
    command.env("BQFERRY_RETRY_TIME", if trouble.has("outage") || trouble.has("quota") { "0.1" } else { "120" });
    command.args(usual.get_args()).current_dir(usual.get_current_dir().unwrap());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}
