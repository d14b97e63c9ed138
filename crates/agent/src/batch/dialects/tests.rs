use gleaner_model::{Bytes, Gpus, Seconds};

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
    let slurm = "squeue: warning: x\n1|glnabc|COMPLETING|p|None\n2|glnabc|PENDING|p|None\n3|glnabc|PENDING|p|QOSMaxWallDurationPerJobLimit\n4|mine|RUNNING|p|None\n5|glnabc|FAILED|p|JobLaunchFailure";
    assert_eq!(read(&slurm::Slurm, slurm), expected("QOSMaxWallDurationPerJobLimit"));

    let condor = "1 glnabc 2 undefined\n2 glnabc 1 undefined\n3 glnabc 5 Cannot access Iwd\n4 glnabc 4 undefined";
    assert_eq!(read(&condor::Condor, condor), expected("Cannot access Iwd"));

    let sge = "job-ID prior name user state\n---\n1 0.5 glnabc me dr 01/02/2026 10:00:00 all.q@a 1\n\
               2 0.0 glnabc me qw 01/02/2026\n3 0.0 glnabc me Eqw 01/02/2026\n4 0.5 mine me r 01/02/2026";
    assert_eq!(read(&sge::GridEngine, sge), expected("its state is Eqw; `qacct -j 3` may say why"));

    let pbs = "\nserver:\nJob ID Username Queue Jobname SessID NDS TSK Memory Time S Time\n\
               1.pbs-serv* me workq glnabc 77 1 2 200mb 01:00 R 00:03\n2.pbs me workq glnabc -- 1 1 -- 01:00 Q --\n\
               3.pbs me workq glnabc -- 1 1 -- 01:00 H --\n4.pbs me workq glnabc -- 1 1 -- 01:00 C --";
    let mut held = expected("");
    held[2].1 = JobState::Blocked("it is held".into());
    assert_eq!(read(&pbs::Pbs, pbs), held);
}

#[test]
fn each_kind_of_pbs_is_asked_in_its_own_way() {
    let asked = |version: &str| {
        let folder = tempfile::tempdir().unwrap();
        let setup = format!("qstat() {{ echo '{version}'; }}; qsub() {{ echo \"$@\"; }}");
        let queue = BatchQueue { system: BatchSystem::Pbs, ..crate::examples::batch_queue() };
        let (client, size) = (
            BatchClient::new(queue, folder.path()),
            PilotSize { cpus: 4, memory_a_cpu: Bytes(1 << 30), time: Seconds(90_061.0), ..PilotSize::default() },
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
    let pbs =
        run_with("qstat() { echo '    Exit_status = -27'; }", &pbs::Pbs.account(&crate::examples::batch_queue(), "1"))
            .unwrap();
    assert_eq!(cause(BatchSystem::Pbs, &pbs), KillCause::Memory);
}

#[test]
fn grid_engine_is_asked_for_the_memory_that_the_site_counts() {
    let queue = crate::examples::batch_queue();
    let size = PilotSize { cpus: 4, memory_a_cpu: Bytes(1 << 30), time: Seconds(60.0), ..PilotSize::default() };
    let asked = |complex: &str| {
        let stand_ins = format!("qconf() {{ echo 'h_vmem h_vmem MEMORY <= {complex} 0'; }}; qsub() {{ echo \"$@\"; }}");
        let words = run_with(&stand_ins, &sge::GridEngine.submit(&JobRequest { queue: &queue, name: "glnabc", size }));
        words.unwrap().split(' ').find_map(|word| Some(word.strip_prefix("h_vmem=")?.to_owned())).unwrap_or_default()
    };
    let sites = ["YES NO 0", "YES YES 0", "FORCED NO 0", "YES JOB 1G", "NO YES 1G"];
    assert_eq!(sites.map(asked), ["", "1024M", "1024M", "4096M", ""]);
}

fn queue_with(options: &str) -> BatchQueue {
    BatchQueue { options: options.split_whitespace().map(String::from).collect(), ..crate::examples::batch_queue() }
}

#[test]
fn slurms_reasons_are_sorted_by_whether_they_clear() {
    let state = |partitions: &str, reason: &str| {
        read(&slurm::Slurm, &format!("1|glnabc|PENDING|{partitions}|{reason}")).remove(0).1
    };
    for reason in ["QOSMinCpuNotSatisfied", "QOSMinGRES", "AssocMaxMemPerNode", "PartitionNodeLimit", "MaxMemPerLimit"]
    {
        assert_eq!(
            [state("a", reason), state("a,b", reason)],
            [JobState::Stuck(reason.into()), JobState::Waiting(Some(reason.into()))]
        );
    }
    assert_eq!(state("a,b", "JobHeldAdmin"), JobState::Blocked("JobHeldAdmin".into()));
    assert_eq!(state("a", "PartitionConfig"), JobState::Blocked("PartitionConfig".into()));
    for reason in ["QOSMaxNodePerUserLimit", "JobHeldUser", "ReqNodeNotAvail, Reserved for maintenance"] {
        assert_eq!(state("a", reason), JobState::Waiting(Some(reason.into())));
    }
}

#[test]
fn slurm_is_asked_for_memory_in_the_users_way_and_never_for_less() {
    let size = PilotSize { cpus: 4, memory_a_cpu: Bytes(1 << 30), time: Seconds(60.0), ..PilotSize::default() };
    let asked = |options| {
        let text = slurm::Slurm.submit(&JobRequest { queue: &queue_with(options), name: "glnabc", size });
        Vec::from_iter(text.split('\'').filter(|word| word.starts_with("--mem"))).join(" ")
    };
    assert_eq!(asked(""), "--mem=4096M");
    assert_eq!(asked("--mem-per-cpu 500"), "--mem-per-cpu --mem-per-cpu=1024M");
    for enough in ["--mem-per-cpu=2G", "--mem=0", "--mem=5gb", "--mem-per-gpu=1G"] {
        assert_eq!(asked(enough), enough);
    }
}

#[test]
fn slurms_jobs_are_listed_and_cancelled_on_the_clusters_that_they_went_to() {
    let stand_ins =
        "unset SLURM_CLUSTERS; squeue() { echo \"$@\"; }; scancel() { echo \"$@\"; }; sacctmgr() { echo c; echo d; }";
    let cancelled = |variables: &str, options| {
        let text = slurm::Slurm.cancel(&queue_with(options), "glnabc", &["7".into()]);
        run_with(&format!("{stand_ins}; {variables}"), &text).unwrap()
    };
    assert_eq!(cancelled("", ""), "--name=glnabc 7\n");
    assert_eq!(cancelled("", "-M a,b"), "--clusters=a --name=glnabc 7\n--clusters=b --name=glnabc 7\n");
    assert_eq!(cancelled("SBATCH_CLUSTERS=all", ""), "--clusters=c --name=glnabc 7\n--clusters=d --name=glnabc 7\n");
    let listed = run_with(stand_ins, &slurm::Slurm.list(&queue_with("--clusters=a,b"), "glnabc")).unwrap();
    assert!(listed.contains(" --clusters=a,b "), "{listed}");
}

#[test]
fn slurms_dry_run_is_excused_only_by_a_node_that_would_do_and_is_out_of_service() {
    let queue = queue_with("");
    let request = JobRequest { queue: &queue, name: "glnabc", size: PilotSize { cpus: 8, ..PilotSize::default() } };
    let refusal = Some("allocation failure: Requested node configuration is not available");
    let is_excused = |nodes| slurm::Slurm.read_survey(&request, nodes, refusal).excuses_refusal;
    let sites = ["p*|NO|64|8000|drained", "p*|NO|64|8000|idle", "p*|NO|4|8000|drained", "other|NO|64|8000|drained"];
    assert_eq!(sites.map(is_excused), [true, false, false, false]);
}

#[test]
fn a_partition_of_whole_nodes_is_recognized() {
    let cpus = |options, nodes| {
        let request = JobRequest { queue: &queue_with(options), name: "glnabc", size: PilotSize::default() };
        let mut survey = slurm::Slurm.read_survey(&request, nodes, None);
        survey.compare_with_limit(8);
        (survey.whole_node.map(|node| node.cpus), survey.advice.len())
    };
    assert_eq!(cpus("-p w", "w|EXCLUSIVE|64|8000|idle\nw|EXCLUSIVE|4|8000|allocated"), (Some(4), 0));
    assert_eq!(cpus("", "p*|NO|64|8000|idle\nw|EXCLUSIVE|4|8000|idle"), (None, 0));
    assert_eq!(cpus("--exclusive", "p*|NO|64|8000|idle"), (Some(64), 1));
    assert_eq!(cpus("--exclusive", ""), (None, 0));
}

#[test]
fn pbs_gets_one_select_with_the_users_wishes_or_none_where_it_is_forbidden() {
    let size = PilotSize { cpus: 4, memory_a_cpu: Bytes(1 << 30), time: Seconds(60.0), ..PilotSize::default() };
    let asked = |version: &str, refusal: &str, options| {
        let qsub = format!(
            "case \"$*\" in *select=*) [ -z '{refusal}' ] || {{ echo '{refusal}' >&2; return 1; }} esac; echo \"$@\""
        );
        let text = pbs::Pbs.submit(&JobRequest { queue: &queue_with(options), name: "glnabc", size });
        let printed = run_with(&format!("qstat() {{ echo '{version}'; }}; qsub() {{ {qsub}; }}"), &text)?;
        Ok(Vec::from_iter(printed.split(" -l ").skip(1).filter_map(|rest| rest.split([' ', '\n']).next())).join(" "))
    };
    let wishes = "-V -l select=2:ncpus=9:mem=1gb:model=$(a),place=excl";
    assert_eq!(
        asked("pbs_version", "", wishes).unwrap(),
        "place=excl select=1:ncpus=4:mem=4096mb:model=$(a),walltime=00:01:00"
    );
    assert_eq!(
        asked("Version: 6", "", "-lnodes=1:gpus=1:big").unwrap(),
        "nodes=1:ppn=4:gpus=1:big,mem=4096mb,walltime=00:01:00"
    );
    let mixed = r#"qsub: "-lresource=" cannot be used with "select" or "place", resource is: ngpus"#;
    assert_eq!(asked("pbs_version", mixed, "-V -l ngpus=1").unwrap(), "ngpus=1 ncpus=4,mem=4096mb,walltime=00:01:00");
    assert_eq!(asked("pbs_version", "qsub: Unknown queue", ""), Err("qsub: Unknown queue".to_owned()));
}

#[test]
fn each_system_is_asked_for_gpus_and_names_them_in_its_own_way() {
    let size = PilotSize { cpus: 1, gpus: Gpus::whole(2), ..PilotSize::default() };
    let asks = |system, options, words: &str| {
        let text = dialect(system).submit(&JobRequest { queue: &queue_with(options), name: "glnabc", size });
        text.contains(words)
    };
    assert!(asks(BatchSystem::Slurm, "", "'--gres=gpu:2'"));
    assert!(asks(BatchSystem::Slurm, "--gres=gpu:a100:1,tmp:5G", "'--gres=tmp:5G,gpu:a100:2'"));
    assert!(asks(BatchSystem::Slurm, "-G a100:1", "'--gpus=a100:2'"));
    assert!(asks(BatchSystem::Condor, "", "'request_gpus = 2'"));
    assert!(
        asks(BatchSystem::Sge, "-l gpu_type=a100", "'gpu=2'") && !asks(BatchSystem::Sge, "-l gpu_card=2", "'gpu=2'")
    );
    assert!(
        asks(BatchSystem::Pbs, "-l select=1:ngpus=1", "select=1:ncpus=1:ngpus=2,")
            && asks(BatchSystem::Pbs, "", "ppn=1:gpus=2,")
    );

    let named = |set: &str, value: &str| job_gpus(&|name| (name == set).then(|| value.into()));
    assert_eq!(named("SGE_HGR_gpu", "gpu1 3 GPU-8f3a").unwrap(), "1,3,GPU-8f3a");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "node7-gpu0\nnode7-gpu12\n").unwrap();
    assert_eq!(named("PBS_GPUFILE", file.path().to_str().unwrap()).unwrap(), "0,12");
    assert_eq!(named("PATH", "/bin"), None);
}

#[test]
fn files_are_transferred_unless_most_of_a_pool_shares_the_disk_and_the_accounts() {
    let needs_transfer =
        |login: &str, slots: &str| condor::Condor.needs_transfer(&|_| format!("login {login}\n{slots}"));
    assert!(!needs_transfer("ap lab lab", "slot 8 LAB lab\nslot 4 far far"));
    assert!(needs_transfer("ap ap ap", "slot 8 ap ap\nslot 8 one one\nslot 8 two two"));
    assert!(needs_transfer("ap lab ap", "slot 8 lab one"));
    // The pool shows no machines.
    assert!(needs_transfer("ap ap ap", "Error: communication error") && !needs_transfer("ap lab lab", ""));
}

#[test]
fn what_a_site_has_to_mend_is_advised() {
    let queue = queue_with("");
    let request =
        JobRequest { queue: &queue, name: "glnabc", size: PilotSize { time: Seconds::HOUR, ..PilotSize::default() } };
    let advice = |dialect: &dyn Dialect, printed: &str| dialect.read_survey(&request, printed, None).advice.concat();
    let slurm = ["59:00", "1:00:00", "2-00:00:00", "infinite"]
        .map(|limit| advice(&slurm::Slurm, &format!("p*|NO|4|8000|idle|{limit}")));
    assert_eq!(slurm.map(|advice| advice.contains("shorter `walltime`")), [true, false, false, false]);
    let sge = ["gpu gpu INT <= YES YES 0 0", "gpu gpu RSMAP <= YES HOST 0 0"];
    assert_eq!(sge.map(|printed| advice(&sge::GridEngine, printed).contains("SGE_HGR_gpu")), [true, false]);
    assert!(
        advice(&condor::Condor, "chirp\nchirp true false\nchirp Not defined true").starts_with("1 of the 2 machines")
    );
    let limits =
        ["", "/", "/nowhere, /home/*/jobs", "/nowhere"].map(|limit| format!("folder /home/me/jobs/x\nlimit {limit}"));
    assert_eq!(limits.map(|printed| advice(&condor::Condor, &printed).is_empty()), [true, true, true, false]);
}

#[test]
fn a_job_that_no_machine_of_a_pool_matches_is_explained() {
    let obstacle = |cpus, last_step: &str| {
        let request =
            JobRequest { queue: &queue_with(""), name: "glnabc", size: PilotSize { cpus, ..PilotSize::default() } };
        let printed = format!("[0]           1  TARGET.Arch == \"X86_64\"\n[7]  {last_step}\n\nmachine 8.0 24102 0\n");
        condor::Condor.read_survey(&request, &printed, None).obstacle
    };
    assert!(obstacle(1, "0  HasSun\n[8]  0  [7] || HasMoon").unwrap().contains("`HasSun || HasMoon`"));
    let busy = "0  TARGET.Cpus >= RequestCpus";
    assert!(obstacle(9, busy).unwrap().contains("cpus=9, memory=9216M and gpus=0"));
    assert_eq!([obstacle(8, busy), obstacle(8, "10  TARGET.HasAVX")], [None, None]);
    assert!(
        obstacle(8, "0  TARGET.FileSystemDomain == MY.FileSystemDomain").unwrap().ends_with("the login host's disk")
    );
}

/// The advice for a job of 4 CPUs, 4G and an hour, where `stand_ins` defines the system's commands.
fn advice_from(system: BatchSystem, options: &str, stand_ins: &str) -> String {
    let size = PilotSize { cpus: 4, memory_a_cpu: Bytes(1 << 30), time: Seconds::HOUR, ..PilotSize::default() };
    let request = JobRequest { queue: &queue_with(options), name: "glnabc", size };
    let user = "unset SLURM_CLUSTERS SBATCH_CLUSTERS SBATCH_QOS SBATCH_ACCOUNT
        id() { case $1 in -un) echo peggy ;; *) echo staff chem ;; esac; }";
    let printed = run_with(&format!("{user}\n{stand_ins}"), &dialect(system).survey(&request)).unwrap();
    dialect(system).read_survey(&request, &printed, None).advice.join("\n")
}

#[test]
fn the_limits_of_slurms_accounts_are_advised_in_slurms_order_and_only_where_they_are_enforced() {
    let qoses = [
        "normal||||||||||",
        "wall||00:10:00||||||||",
        "long||2-00:00:00|cpu=4,mem=4G|||||||cpu=4",
        "over|DenyOnLimit,OverPartQOS|2-00:00:00||||||||",
        "mem|||cpu=9,mem=1500M|||||||",
        "node||||cpu=2||||||",
        "minutes||||||cpu=239||||",
        "closed|||||||0|||",
        "user||||||||cpu=2||",
        "gpu||||||||||gres/gpu=1",
    ];
    let advice = |enforced: &str, partition: &str, associations: &str, options| {
        let stand_ins = format!(
            "sinfo() {{ :; }}
            scontrol() {{ case $* in
                *config) echo 'AccountingStorageEnforce = {enforced}'; echo 'ClusterName             = test' ;;
                *) echo 'PartitionName=other Default=NO QoS=wall'; echo 'PartitionName=p AllowQos=ALL Default=YES {partition}' ;;
            esac; }}
            sacctmgr() {{ case $3:$* in
                user:*) echo lab ;; assoc:*'cluster=test account=lab '*) echo '{associations}' ;; qos:*) echo '{}' ;;
            esac; }}",
            qoses.join("\n")
        );
        advice_from(BatchSystem::Slurm, options, &stand_ins)
    };
    let (limits, free) =
        ("associations,limits,qos", "|||normal||||||\nother||wall|wall||||||\npeggy|||normal,wall||||||");
    assert_eq!(
        advice(limits, "QoS=N/A", free, "--qos=wall"),
        "a job asks for walltime=1h00m, and MaxWall of the QOS `wall` allows at most walltime=10m00s; give the queue less `walltime`"
    );
    let short = "peggy|||normal|00:05:00|||||";
    for (partition, associations, options, said) in [
        ("", free, "-q mem", "MaxTRES of the QOS `mem` allows at most memory=1.5G"),
        ("", free, "--qos node", "MaxTRESPerNode of the QOS `node` allows at most cpus=2"),
        ("", free, "--qos=minutes", "asks for 240 CPU minutes"),
        ("", free, "--qos=closed", "the QOS `closed` may run no jobs"),
        ("", free, "--qos=user", "MaxTRESPU of the QOS `user`"),
        ("", free, "--qos=gpu", "requires at least gpus=1; give the queue more `gpus`"),
        ("QoS=wall", free, "--qos=long", "the QOS `wall`"),
        ("", "peggy|||normal||||||\npeggy|p|wall|normal,wall||||||", "", "the QOS `wall`"),
        ("", "peggy|||wall||||||", "", "the QOS `wall`"),
        ("", short, "", "MaxWall of the account `lab`"),
        ("", "|||normal||||cpu=2||\npeggy|||normal||||||", "", "GrpTRES of the account `lab`"),
        ("MinNodes=2", free, "", "the partition requires 2"),
    ] {
        let advice = advice(limits, partition, associations, options);
        assert!(advice.contains(said) && !advice.contains('\n'), "{said}: {advice}");
    }
    for (enforced, partition, associations, options) in [
        (limits, "MinNodes=1", free, ""),
        (limits, "", short, "--qos=long"),
        (limits, "QoS=wall", free, "--qos=over"),
        (limits, "", free, "--qos=gpu --gres=gpu:1"),
        (limits, "", free, "--qos=wall --clusters=far"),
        (limits, "", free, "--partition=p,other"),
        ("none", "QoS=wall", short, ""),
        ("associations", "QoS=wall", short, ""),
    ] {
        assert_eq!(advice(enforced, partition, associations, options), "", "{enforced} {partition} {options}");
    }
}

#[test]
fn a_pbs_queue_that_would_not_run_a_job_is_advised() {
    let advice = |attributes: &str| {
        let stand_ins = format!(
            "qstat() {{ case $* in
                '-f -B') echo '    default_queue = workq' ;;
                '-f -Q workq') echo 'Queue: workq\n    queue_type = Execution\n    {}\n' ;;
            esac; }}",
            attributes.replace(';', "\n    ")
        );
        advice_from(BatchSystem::Pbs, "", &stand_ins)
    };
    let by_user = "acl_user_enable = True;acl_users =";
    let by_both = format!("{by_user} bob;acl_group_enable = True;acl_groups = chem");
    for (attributes, said) in [
        ("enabled = False;started = True", "is disabled"),
        ("enabled = True;started = False", "is stopped"),
        ("from_route_only = True", "routing queue"),
        ("resources_max.walltime = 00:30:00", "resources_max.walltime allows at most walltime=30m00s"),
        ("resources_min.walltime = 120:00:00", "more `walltime`"),
        ("resources_max.ncpus = 2", "less `cpus`"),
        ("resources_min.ncpus = 8", "more `cpus`"),
        ("resources_max.mem = 2gb", "at most memory=2G"),
        ("resources_min.mem = 8388608kb", "at least memory=8G"),
        ("resources_min.ngpus = 1", "more `gpus`"),
        (&format!("{by_user} alice,peggy2@*"), "acl_users does not let peggy"),
        (&format!("{by_user} +,-peggy"), "acl_users"),
        (&by_both, "acl_users"),
        ("acl_group_enable = True;acl_groups = physics", "acl_groups"),
    ] {
        let advice = advice(attributes);
        assert!(advice.contains(said) && !advice.contains('\n'), "{attributes}: {advice}");
    }
    for attributes in [
        "enabled = True;started = True;resources_max.walltime = 01:00:00;resources_max.mem = 4gb;resources_min.ncpus = 4",
        "resources_min.ngpus = 1;resources_default.ngpus = 1",
        "acl_user_enable = False;acl_users = bob",
        &format!("{by_user} alice,pe\n\tggy@login1,trent"),
        &format!("{by_user} +,-bob"),
        &format!("{by_both};acl_logic_or = True"),
    ] {
        assert_eq!(advice(attributes), "", "{attributes}");
    }
}

#[test]
fn grid_engine_has_no_suitable_queue_only_if_neither_load_values_nor_a_full_cluster_explain_it() {
    let advice = |finds_a_queue: &str, memory: &str| {
        let stand_ins = format!(
            r#"qconf() {{ :; }}
            qhost() {{ echo 'HOSTNAME ARCH NCPU LOAD MEMTOT'; echo -----; echo 'global - - - -'; echo 'n1 lx 8 0.1 {memory}'; }}
            qsub() {{ case $* in {finds_a_queue}) echo 'verification: found suitable queue(s)'; return ;; esac
                echo 'Unable to run job: Job 37 cannot run in PE "smp" because it only offers 0 slots'
                echo 'verification: no suitable queues'; return 1; }}"#
        );
        advice_from(BatchSystem::Sge, "", &stand_ins)
    };
    assert!(advice("never", "23.5G").contains("no suitable queues for a job (it cannot run in PE \"smp\" because"));
    let without_free_memory = "*'smp 4 job.sh'";
    assert_eq!([advice("'-w p'*", "23.5G"), advice(without_free_memory, "23.5G")], ["", ""]);
    assert!(advice(without_free_memory, "512.0M").contains("the largest host allows at most memory=512M"));
}
