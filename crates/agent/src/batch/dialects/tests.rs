use gleaner_model::{Bytes, Seconds};

use super::*;

fn read(dialect: &dyn Dialect, listing: &str) -> Vec<(String, JobState)> {
    listing.lines().filter_map(|line| dialect.read(line, "glnabc")).map(|job| (job.id, job.state)).collect()
}

#[test]
fn listings_give_this_hosts_unfinished_jobs_and_those_that_are_stuck() {
    let expected = |stuck: &str| {
        [("1", JobState::Started), ("2", JobState::Waiting(None)), ("3", JobState::Stuck(stuck.into()))]
            .map(|(id, state)| (id.to_owned(), state))
    };
    let slurm = "squeue: warning: x\n1|glnabc|COMPLETING|None\n2|glnabc|PENDING|None\n3|glnabc|PENDING|QOSMaxWallDurationPerJobLimit\n4|mine|RUNNING|None";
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
