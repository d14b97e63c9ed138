use gleaner_model::{Bytes, Seconds};

use super::*;

fn read(dialect: &dyn Dialect, listing: &str) -> Vec<(String, JobState)> {
    let jobs = listing.lines().filter_map(|line| dialect.read(line, "glnabc"));
    jobs.filter(|job| job.state != JobState::Ended).map(|job| (job.id, job.state)).collect()
}

#[test]
fn listings_give_this_hosts_unfinished_jobs_and_those_that_are_stuck() {
    let expected = |stuck: &str| {
        [("1", JobState::Started), ("2", JobState::Waiting(None)), ("3", JobState::Stuck(stuck.into()))]
            .map(|(id, state)| (id.to_owned(), state))
    };
    let slurm = "squeue: warning: x\n1|glnabc|COMPLETING|None\n2|glnabc|PENDING|None\n3|glnabc|PENDING|QOSMaxWallDurationPerJobLimit\n4|mine|RUNNING|None\n5|glnabc|FAILED|JobLaunchFailure";
    assert_eq!(read(&slurm::Slurm, slurm), expected("QOSMaxWallDurationPerJobLimit"));

    let condor = "1 glnabc 2 undefined\n2 glnabc 1 undefined\n3 glnabc 5 Cannot access Iwd\n4 glnabc 4 undefined";
    assert_eq!(read(&condor::Condor, condor), expected("Cannot access Iwd"));

    let sge = "job-ID prior name user state\n---\n1 0.5 glnabc me dr 01/02/2026 10:00:00 all.q@a 1\n\
               2 0.0 glnabc me qw 01/02/2026\n3 0.0 glnabc me Eqw 01/02/2026\n4 0.5 mine me r 01/02/2026";
    assert_eq!(read(&sge::GridEngine, sge), expected("its state is Eqw; `qacct -j 3` may say why"));

    let pbs = "\nserver:\nJob ID Username Queue Jobname SessID NDS TSK Memory Time S Time\n\
               1.pbs-serv* me workq glnabc 77 1 2 200mb 01:00 R 00:03\n2.pbs me workq glnabc -- 1 1 -- 01:00 Q --\n\
               3.pbs me workq glnabc -- 1 1 -- 01:00 H --\n4.pbs me workq glnabc -- 1 1 -- 01:00 C --";
    assert_eq!(read(&pbs::Pbs, pbs), expected("it is held"));
}

#[test]
fn each_kind_of_pbs_is_asked_in_its_own_way() {
    let asked = |version: &str| {
        let folder = tempfile::tempdir().unwrap();
        let setup = format!("qstat() {{ echo '{version}'; }}; qsub() {{ echo \"$@\"; }}");
        let queue = BatchQueue { system: BatchSystem::Pbs, ..crate::examples::batch_queue() };
        let (client, size) = (
            BatchClient::new(queue, folder.path()),
            PilotSize { cpus: 4, memory_a_cpu: Bytes(1 << 30), time: Seconds(90_061.0) },
        );
        client.run(&format!("{setup}; {}", pbs::Pbs.submit(&client.request(size))), folder.path()).unwrap()
    };
    assert!(asked("pbs_version = 23.06.06").contains(" -l select=1:ncpus=4:mem=4096mb,walltime=25:01:01 job.sh"));
    assert!(asked("Version: 6.1.3").contains(" -l nodes=1:ppn=4,mem=4096mb,walltime=25:01:01 job.sh"));
}

/// Runs the dialect's text after `stand_ins`, which defines the system's commands as shell functions.
fn run_with(stand_ins: &str, text: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    BatchClient::new(crate::examples::batch_queue(), folder.path()).run(&format!("{stand_ins}\n{text}"), folder.path())
}

#[test]
fn a_kill_is_explained_by_the_systems_account() {
    let cause = |system, account| Kill::read(dialect(system), account).cause;
    let slurm = [
        "slurmstepd-node: error: StepId=19.batch exceeded memory limit (165404672 > 52428800), being killed",
        "slurmstepd: error: Detected 1 oom_kill event in StepId=3.batch\nits state is PREEMPTED",
        "slurmstepd-node: error: *** JOB 19 ON node CANCELLED AT 2027-01-02T12:42:03 ***\nits state is CANCELLED",
    ];
    assert_eq!(
        slurm.map(|it| cause(BatchSystem::Slurm, it)),
        [KillCause::Memory, KillCause::Preemption, KillCause::Unknown]
    );
    let condor = [
        "004 Job was evicted.\n012 Job was held.\n\tJob has gone over cgroup memory limit of 128 megabytes.",
        "004 Job was evicted.\n012 Job was held.\n\tThe job exceeded allowed execute duration of 3",
        "006 Image size of job updated: 1\n\t5  -  MemoryUsage of job (MB)\n004 Job was evicted.",
    ];
    assert_eq!(
        condor.map(|it| cause(BatchSystem::Condor, it)),
        [KillCause::Memory, KillCause::Time, KillCause::Preemption]
    );
    assert_eq!(cause(BatchSystem::Sge, "failed 37 : qmaster enforced h_rt, h_cpu, or h_vmem limit"), KillCause::Memory);
    let pbs = run_with("qstat() { echo '    Exit_status = -27'; }", &pbs::Pbs.account("1")).unwrap();
    assert_eq!(cause(BatchSystem::Pbs, &pbs), KillCause::Memory);
}

#[test]
fn grid_engine_is_asked_for_the_memory_that_the_site_counts() {
    let queue = crate::examples::batch_queue();
    let size = PilotSize { cpus: 4, memory_a_cpu: Bytes(1 << 30), time: Seconds(60.0) };
    let asked = |complex: &str| {
        let stand_ins = format!("qconf() {{ echo 'h_vmem h_vmem MEMORY <= {complex} 0'; }}; qsub() {{ echo \"$@\"; }}");
        let words = run_with(&stand_ins, &sge::GridEngine.submit(&JobRequest { queue: &queue, name: "glnabc", size }));
        words.unwrap().split(' ').find_map(|word| Some(word.strip_prefix("h_vmem=")?.to_owned())).unwrap_or_default()
    };
    let sites = ["YES NO 0", "YES YES 0", "FORCED NO 0", "YES JOB 1G", "NO YES 1G"];
    assert_eq!(sites.map(asked), ["", "1024M", "1024M", "4096M", ""]);
}
