//! `gleaner run --dry-run`. As in GNU parallel, standard output has the commands and nothing else.

use gleaner_api::documents::{DryRun, Submission, count};
use gleaner_report::printable;
use gleaner_spec::Problem;

use crate::context::Context;
use crate::exit::{CommandResult, ExitStatus};
use crate::terminal::{self, FollowStyle, say, to_stdout};

pub(super) async fn dry_run(submission: &Submission, style: FollowStyle, context: Context) -> CommandResult {
    let client = context.client()?;
    let answer = client.dry_run(submission).await;
    client.shut_down_if_idle().await;
    let dry_run = answer?;
    terminal::warn(&Vec::from_iter(dry_run.warnings.iter().map(Problem::from)));
    if context.output.is_json {
        return context.output.show(String::new, || &dry_run);
    }
    for alike in dry_run.tasks.chunk_by(|one, next| one.why == next.why) {
        if !style.is_quiet {
            let tasks =
                if alike.len() == 1 { alike[0].label.clone() } else { format!("Each of {} tasks", alike.len()) };
            say(&format!("# {tasks} would run, as {}", alike[0].why));
        }
        let mut commands = String::new();
        for task in alike {
            let tag = if style.tags_lines { format!("{}\t", task.tag) } else { String::new() };
            commands += &format!("{tag}{}\n", task.command);
        }
        if !to_stdout(&printable(&commands))? {
            break;
        }
    }
    if let Some(obstacle) = dry_run.obstacle.as_ref().map(Problem::from) {
        terminal::warn(&[Problem { message: format!("a run would stop, as {}", obstacle.message), ..obstacle }]);
    }
    if !style.is_quiet {
        say(&conclusion(&dry_run));
    }
    Ok(ExitStatus::Done)
}

fn conclusion(
    DryRun { joins, waits_for, task_count, done, postponed, undecided, hosts, tasks, .. }: &DryRun,
) -> String {
    if *task_count == 0 && undecided.is_none() {
        return format!("Nothing would run, with {} done already; --rerun does it all again.", count(*done, "task"));
    }
    let hosts = if hosts.len() > 3 { count(hosts.len(), "host") } else { hosts.join(", ") };
    let mut clauses = vec![format!("{} would run on {hosts}", count(*task_count, "task"))];
    clauses.extend((tasks.len() < *task_count).then(|| format!("the first {} are shown", tasks.len())));
    clauses.extend((*done > 0).then(|| format!("{done} done already")));
    clauses.extend((*postponed > 0).then(|| format!("the pilot would leave {postponed}")));
    clauses.extend(undecided.iter().map(|undecided| format!("their results would decide on {undecided}")));
    clauses.extend(joins.iter().map(|sweep| format!("it would join the live sweep {sweep}")));
    clauses
        .extend(waits_for.iter().map(|sweep| format!("it would first wait for {sweep}, which has some of its tasks")));
    format!("{}. Nothing was run.", clauses.join("; "))
}
