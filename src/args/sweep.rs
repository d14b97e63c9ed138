//! The files and flags that describe a sweep's hosts and tasks, and reading a sweep from them.

use std::path::{Path, PathBuf};

use clap::Args;
use gleaner_api::documents::Origin;
use gleaner_service::{LikelySweep, as_last_run, no_tasks, own_environment};
use gleaner_spec::{CommandLine, Problem, SourcePart, Sweep, SweepSource};

use super::values;
use crate::context::{existing_store, working_folder};
use crate::exit::CommandError;
use crate::remote::relayed;
use crate::terminal;

#[derive(Args)]
pub(crate) struct HostArgs {
    /// XML files, which merge into one sweep
    #[arg(value_name = "FILE", value_parser = values::path())]
    pub(crate) files: Vec<PathBuf>,
    /// ssh servers or aliases, or `local`; 4/NAME gives it 4 slots
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = "Without XML")]
    pub(crate) hosts: Vec<String>,
    #[arg(from_global)]
    ssh_config: Option<String>,
    /// Shell text that prepares the environment on each of --hosts
    #[arg(long, value_name = "TEXT", requires = "hosts", help_heading = "Without XML")]
    setup: Option<String>,
}

#[derive(Args)]
pub(crate) struct SweepArgs {
    #[command(flatten)]
    pub(crate) hosts: HostArgs,
    #[command(flatten)]
    task: TaskArgs,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Without XML")]
struct TaskArgs {
    /// A parameter: x=1..9, x=0.1..0.5:0.1, x=1e-5..1e-1:x10, x=a,b,c, x='data/*.csv' or x=@lines.txt. With --sample,
    /// also x=uniform:0..1, x=loguniform:1e-5..1e-1, x=int:1..9 or x=choice:a,b
    #[arg(long, value_name = "NAME=VALUES")]
    param: Vec<String>,
    /// A CSV file with a column for each parameter
    #[arg(long, value_name = "FILE")]
    table: Vec<String>,
    /// A parameter for each name in a pattern, from the files that match it: 'reads/{sample}_R1.fq.gz'
    #[arg(long = "match", value_name = "PATTERN")]
    matches: Vec<String>,
    /// Draw this many evenly spread points from the parameters' distributions. A larger sample begins with a smaller one
    #[arg(long, value_name = "N")]
    sample: Option<String>,
    /// Draw other points; 0 by default
    #[arg(long, value_name = "N")]
    sample_seed: Option<String>,
    /// The encoding of --table, --commands and @ files that are not Unicode, such as latin1
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// Run tasks in a snapshot of this folder, less what .gitignore and .gleanerignore name, and bring back what they
    /// write
    #[arg(long)]
    project: bool,
    /// Run tasks in this very folder, which the hosts share; nothing is sent or fetched
    #[arg(long, conflicts_with = "project")]
    in_place: bool,
    /// A file, folder or glob that each task reads, and that its command does not name
    #[arg(long, value_name = "PATH")]
    input: Vec<String>,
    /// A file, folder or glob that each task writes
    #[arg(long, value_name = "PATH")]
    output: Vec<String>,
    /// Where each task's standard output goes, instead of the terminal
    #[arg(long, value_name = "PATH")]
    stdout: Option<String>,
    /// Where each task's standard error goes, instead of the terminal
    #[arg(long, value_name = "PATH")]
    stderr: Option<String>,
    /// An environment variable for each task. A name alone passes on your own value
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// How many CPUs each task takes
    #[arg(long, value_name = "N")]
    cpus: Option<String>,
    /// How much memory each task takes: 500M or 4G
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// The packages that tasks need: requirements.txt, pyproject.toml, a conda environment.yml or an Apptainer image
    #[arg(long, value_name = "FILE")]
    environment: Option<String>,
    /// A task's time on an idle host: 90s, or a guess such as 5m..3h
    #[arg(long, value_name = "TIME")]
    cost: Option<String>,
    /// End an attempt that takes longer: 2h, or 5x for five times its predicted time
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,
    /// How many more attempts a failing task gets
    #[arg(long, value_name = "N")]
    retries: Option<String>,
    /// How many GPUs each task gets, or a share of one such as 0.5
    #[arg(long, value_name = "N")]
    gpus: Option<String>,
    /// What a host must be like: "memory >= 16G and arch == 'x86_64'"
    #[arg(long, value_name = "EXPRESSION")]
    requires: Option<String>,
    /// The files that a task saves when asked, and the signal that asks: 'state.bin SIGUSR1'
    #[arg(long, value_name = "FILES")]
    checkpoint: Option<String>,
    /// Let copies of a slow task run side by side; safe only if tasks write nothing but their outputs
    #[arg(long)]
    replicate: bool,
    /// Divide this file into chunks of whole records, each on a task's standard input, and join what they print in
    /// order. It may be compressed with gzip
    #[arg(long, value_name = "FILE")]
    split: Option<String>,
    /// The same for whole numbers, such as 1..1000000; each chunk gets {first} and {last}
    #[arg(long, value_name = "A..B", allow_hyphen_values = true)]
    split_range: Option<String>,
    /// A record of --split has this many lines; by default one, or as in a FASTQ, FASTA or CSV file
    #[arg(long, value_name = "N")]
    record_lines: Option<String>,
    /// A record of --split begins at each line that begins with this
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    record_start: Option<String>,
    /// Every chunk begins with this many lines from the top of the file
    #[arg(long, value_name = "N")]
    header_lines: Option<String>,
    /// Keep this many lines at the top of chunks' output only once; by default, what the header alone gives
    #[arg(long, value_name = "N")]
    output_header_lines: Option<String>,
    /// The time that each chunk takes besides its records, for a forecast before any has run
    #[arg(long, value_name = "TIME")]
    startup: Option<String>,
    /// The most bytes or numbers in a chunk; 256M of a file by default
    #[arg(long, value_name = "SIZE")]
    max_chunk: Option<String>,
    /// Run each line of this file as a task; - is standard input. It implies --project, unless --in-place is given
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "shell"])]
    commands: Option<String>,
    /// Run this with sh, in place of a command
    #[arg(long, value_name = "TEXT", conflicts_with = "command")]
    shell: Option<String>,
    /// The program and its arguments; {NAME} is a parameter, and {NAME:stem}, :name, :dir, :opt and :all modify it
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl HostArgs {
    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty() && self.hosts.is_empty()
    }

    pub(crate) fn command_line(&self) -> CommandLine {
        CommandLine {
            hosts: self.hosts.clone(),
            ssh_config: self.ssh_config.clone().filter(|_| !self.hosts.is_empty()),
            setup: self.setup.clone(),
            ..CommandLine::default()
        }
    }

    pub(crate) fn load(&self) -> Result<Sweep, CommandError> {
        load_sweep(&self.files, self.command_line())
    }
}

impl SweepArgs {
    pub(crate) fn command_line(&self) -> CommandLine {
        let task = self.task.clone();
        CommandLine {
            params: task.param,
            tables: task.table,
            matches: task.matches,
            sample: task.sample,
            sample_seed: task.sample_seed,
            encoding: task.encoding,
            project: task.project,
            in_place: task.in_place,
            inputs: task.input,
            outputs: task.output,
            stdout: task.stdout,
            stderr: task.stderr,
            env: task.env,
            cpus: task.cpus,
            memory: task.memory,
            environment: task.environment,
            cost: task.cost,
            timeout: task.timeout,
            retries: task.retries,
            gpus: task.gpus,
            requires: task.requires,
            checkpoint: task.checkpoint,
            replicate: task.replicate,
            split: task.split,
            split_range: task.split_range,
            record_lines: task.record_lines,
            record_start: task.record_start,
            header_lines: task.header_lines,
            output_header_lines: task.output_header_lines,
            startup: task.startup,
            max_chunk: task.max_chunk,
            commands: task.commands,
            shell: task.shell,
            command: task.command,
            ..self.hosts.command_line()
        }
    }

    pub(crate) fn origin(&self) -> Result<Origin, CommandError> {
        origin(&self.hosts.files, self.command_line())
    }

    pub(crate) fn load(&self) -> Result<Sweep, CommandError> {
        load_sweep(&self.hosts.files, self.command_line())
    }

    /// For forecasts and plans, which would have nothing to do without tasks.
    pub(crate) fn load_as_likely(&self) -> Result<LikelySweep, CommandError> {
        let (sweep, source) = load_with_source(&self.hosts.files, self.command_line())?;
        if sweep.workload.is_empty() {
            return Err(no_tasks().into());
        }
        let store = if sweep.pending_parts().is_empty() { None } else { existing_store()? };
        Ok(LikelySweep::of(sweep.into(), source, &own_environment(), store.as_ref())?)
    }
}

/// Reads a sweep in this process, and prints its warnings. A sweep that names no host gets the pool's.
pub(crate) fn load_sweep(files: &[PathBuf], flags: CommandLine) -> Result<Sweep, CommandError> {
    load_with_source(files, flags).map(|(sweep, _)| sweep)
}

fn load_with_source(files: &[PathBuf], flags: CommandLine) -> Result<(Sweep, SweepSource), CommandError> {
    let environment = own_environment();
    let mut source = SweepSource::of(source_part(files, flags)?);
    if let Some(relayed) = relayed::get() {
        source.lookups.adopt(&relayed.invocation.lookups, &relayed.root);
    }
    // A store that cannot be read must not keep a user from checking their files.
    let pool = existing_store().and_then(|store| Ok(store.map(|store| store.pool().hosts()).transpose()?));
    let pool = pool.unwrap_or_else(|error| {
        tracing::warn!(problems = ?error.problems, "cannot read the pool's hosts");
        None
    });
    source.import_pool(pool.unwrap_or_default(), &environment);
    let mut loaded = source.load(&environment);
    if let Ok(sweep) = &mut loaded
        && !sweep.pending_parts().is_empty()
        && let Some(store) = existing_store()?
    {
        *sweep = as_last_run(&mut source, sweep.clone(), &environment, &store)?;
    }
    let notes = match &loaded {
        Ok(sweep) => &sweep.notes,
        Err(problems) => problems,
    };
    terminal::warn(notes.warnings.iter());
    Ok((loaded?, source))
}

/// Describes a sweep to the service. That reads the files itself, but gets the text of any that only this command can
/// read, such as its standard input.
pub(crate) fn origin(files: &[PathBuf], flags: CommandLine) -> Result<Origin, CommandError> {
    let environment = own_environment();
    let part = source_part(files, flags)?;
    let client = relayed::get().map(|relayed| relayed.invocation.lookups.clone());
    Ok(Origin {
        xml: None,
        documents: Vec::new(),
        texts: if client.is_some() { Default::default() } else { SweepSource::private_texts(&part, &environment) },
        files: part.files.iter().map(|file| utf8(file)).collect::<Result<_, _>>()?,
        folder: Some(utf8(&part.folder)?),
        flags: part.flags,
        environment: Some(environment),
        client,
    })
}

fn source_part(files: &[PathBuf], flags: CommandLine) -> Result<SourcePart, CommandError> {
    Ok(SourcePart { folder: working_folder()?, files: files.to_vec(), flags })
}

fn utf8(path: &Path) -> Result<String, Problem> {
    path.to_str()
        .map(String::from)
        .ok_or_else(|| Problem::new(format!("the name of {} is not UTF-8", path.display())).suggest("rename it"))
}
