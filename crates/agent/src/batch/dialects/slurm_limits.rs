//! The limits of Slurm's partitions, QOSes and associations. `sbatch --test-only` passes a job that breaks one, unless a QOS
//! has `DenyOnLimit`, and the real job then waits for ever.

use gleaner_protocol::shell::quote;

use super::JobRequest;
use super::limits::{Amount, Bound, bytes_in, time_in};
use super::slurm::{option, partition, set_clusters};

/// The limits, by `sacctmgr`'s names. An association has the first `OF_ASSOCIATIONS`, and a QOS has all.
const LIMITS: [&str; 9] =
    ["MaxWall", "MaxTRES", "MaxTRESPerNode", "GrpTRES", "MaxTRESMins", "MaxJobs", "MaxTRESPU", "MaxTRESPA", "MinTRES"];
const OF_ASSOCIATIONS: usize = 6;

/// Text that prints the partitions and, if the site enforces limits, the QOSes and the user's associations. It prints
/// nothing for jobs that go to other clusters.
pub(super) fn survey(request: &JobRequest) -> String {
    let queue = request.queue;
    let given = |value: Option<&str>, variable| value.map_or(format!("${{{variable}-}}"), quote);
    let account = given(queue.account.as_deref().or(option(queue, &["--account", "-A"])), "SBATCH_ACCOUNT");
    let qos = given(option(queue, &["--qos", "-q"]), "SBATCH_QOS");
    let of_associations = LIMITS[..OF_ASSOCIATIONS].join(",");
    let of_qoses = LIMITS.join(",").replace("MaxJobs", "MaxJobsPU");
    format!(
        r#"{}; [ -z "$clusters" ] || exit 0
        scontrol --all --oneliner show partition
        config=$(scontrol show config); user=$(id -un); account={account}; qos={qos}
        echo "$config" | grep -q '^AccountingStorageEnforce.*limits' || exit 0
        cluster=$(echo "$config" | sed -n 's/^ClusterName *= //p')
        [ -n "$account" ] || account=$(sacctmgr -nP show user "$user" format=DefaultAccount)
        echo "job|$user|$account|$qos"
        sacctmgr -nP show assoc where cluster="$cluster" account="$account" \
            format=User,Partition,DefaultQOS,QOS,{of_associations} | sed 's/^/association|/'
        sacctmgr -nP show qos format=Name,Flags,{of_qoses} | sed 's/^/qos|/'"#,
        set_clusters(queue)
    )
}

/// A QOS or an association.
struct LimitSet<'a> {
    name: String,
    /// In the order of `LIMITS`. One that is not set is empty.
    values: &'a [&'a str],
}

impl LimitSet<'_> {
    /// The amounts that the limit in this column is set for.
    fn limits(&self, column: usize) -> Vec<(Amount, f64)> {
        let text = self.values.get(column).copied().unwrap_or_default();
        let resource = |entry: &str| match (LIMITS[column], entry.split_once('=')?) {
            ("MaxTRESMins", ("cpu", count)) => Some((Amount::CpuMinutes, count.parse().ok()?)),
            ("MaxTRESMins", _) => None,
            (_, ("cpu", count)) => Some((Amount::Cpus, count.parse().ok()?)),
            (_, ("gres/gpu", count)) => Some((Amount::Gpus, count.parse().ok()?)),
            (_, ("mem", size)) => Some((Amount::Memory, bytes_in(size)?)),
            _ => None,
        };
        match LIMITS[column] {
            "MaxWall" => Vec::from_iter(time_in(text).map(|time| (Amount::Walltime, time.0))),
            _ => text.split(',').filter_map(resource).collect(),
        }
    }
}

/// The value of a setting in one line of `scontrol show partition`.
fn setting<'a>(partition: &'a str, name: &str) -> Option<&'a str> {
    partition.split_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// What keeps jobs from ever starting, judging by what `survey` printed. A job that names several partitions gets no
/// advice, as any one of them would do.
pub(super) fn advice(request: &JobRequest, printed: &str) -> Vec<String> {
    let is_the_jobs = |line: &&str| match partition(request.queue) {
        Some(name) => setting(line, "PartitionName") == Some(name),
        None => setting(line, "Default") == Some("YES"),
    };
    let Some(partition) = printed.lines().find(is_the_jobs) else { return Vec::new() };
    let mut advice = Vec::new();
    if let Some(nodes) = setting(partition, "MinNodes").filter(|nodes| !["0", "1"].contains(nodes)) {
        advice.push(format!("a job asks for one node, and the partition requires {nodes}; name another `queue`"));
    }
    if setting(partition, "State") == Some("DOWN") {
        advice.push("the partition is down; jobs will wait until it is up".into());
    }
    let rows = Vec::from_iter(printed.lines().map(|line| Vec::from_iter(line.trim().split('|'))));
    let sets = limit_sets(&rows, partition);
    for (column, name) in LIMITS.into_iter().enumerate() {
        let bound = if name == "MinTRES" { Bound::Least } else { Bound::Most };
        let mut decided = Vec::new();
        for set in &sets {
            for (amount, limit) in set.limits(column) {
                if !decided.contains(&amount) {
                    decided.push(amount);
                    advice.extend(amount.breach(request, bound, limit, &format!("{name} of {}", set.name)));
                }
            }
        }
        let first = sets.iter().find_map(|set| Some((set, *set.values.get(column).filter(|it| !it.is_empty())?)));
        if let ("MaxJobs", Some((set, "0"))) = (name, first) {
            advice.push(format!("{} may run no jobs; name another `account`, or a QOS in `options`", set.name));
        }
    }
    advice
}

/// What limits the job, in Slurm's order: of those that set one limit, the first decides.
fn limit_sets<'a>(rows: &'a [Vec<&'a str>], partition: &str) -> Vec<LimitSet<'a>> {
    let labelled = |label: &'static str| rows.iter().filter_map(move |row| row.strip_prefix(&[label]));
    let Some(&[user, account, asked]) = labelled("job").next() else { return Vec::new() };
    let association = |user: &str, partition: &str| {
        labelled("association").find_map(|row| match row {
            [own_user, own_partition, default, allowed, values @ ..]
                if (*own_user, *own_partition) == (user, partition) =>
            {
                Some((*default, *allowed, values))
            }
            _ => None,
        })
    };
    let own = association(user, setting(partition, "PartitionName").unwrap_or_default());
    let own = own.or_else(|| association(user, ""));
    let (default, allowed, _) = own.unwrap_or_default();
    let only = if allowed.contains(',') { "" } else { allowed };
    let qos = |name: &str| {
        labelled("qos").find_map(|row| match row {
            [own, flags, values @ ..] if own.eq_ignore_ascii_case(name) => {
                Some((*flags, LimitSet { name: format!("the QOS `{own}`"), values }))
            }
            _ => None,
        })
    };
    let of_job = qos([asked, default, only].into_iter().find(|name| !name.is_empty()).unwrap_or("normal"));
    let mut qoses = [setting(partition, "QoS").and_then(qos), of_job];
    if qoses[1].as_ref().is_some_and(|(flags, _)| flags.contains("OverPartQOS")) {
        qoses.reverse();
    }
    // A user's row shows the limits that it inherits, except those on the account's jobs together.
    let associations = [own, association("", "")].into_iter().flatten();
    let associations = associations.map(|(.., values)| LimitSet { name: format!("the account `{account}`"), values });
    qoses.into_iter().flatten().map(|(_, set)| set).chain(associations).collect()
}
