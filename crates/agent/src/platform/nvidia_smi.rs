//! What `nvidia-smi` says of the host's GPUs.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use gleaner_model::{Bytes, Gpu};

use super::POLL_INTERVAL;
use super::shell::Capture;

/// How long `nvidia-smi` may take. Waking a GPU can take seconds, and a broken driver makes the program hang.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Card {
    pub(crate) gpu: Gpu,
    /// The percentage of the last moment in which the GPU computed.
    pub(crate) utilization: f64,
    /// The processes that have a compute context on the GPU, each with its memory there if that is known.
    pub(crate) processes: BTreeMap<i32, Option<Bytes>>,
}

/// All GPUs of the machine, as each sweep has its own say in which it may use.
pub(super) fn cards() -> io::Result<Vec<Card>> {
    let listed = query("--query-gpu=index,uuid,memory.total,utilization.gpu,name")?;
    Ok(read_cards(&listed))
}

pub(crate) fn cards_with_processes() -> io::Result<Vec<Card>> {
    let mut cards = cards()?;
    add_processes(&mut cards, &query("--query-compute-apps=gpu_uuid,pid,used_memory")?);
    Ok(cards)
}

fn query(what: &str) -> io::Result<String> {
    let output = Capture::new()?;
    let began = Instant::now();
    let mut command = Command::new("nvidia-smi");
    command.args([what, "--format=csv,noheader,nounits"]).stdin(Stdio::null()).stderr(Stdio::null());
    let mut child = command.stdout(output.writer()?).spawn()?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if began.elapsed() > PATIENCE {
            // A process that is stuck in the driver outlasts even KILL, so another thread waits for it. If either step
            // fails, there is nothing else to try.
            child.kill().ok();
            thread::Builder::new().spawn(move || child.wait()).ok();
            return Err(io::ErrorKind::TimedOut.into());
        }
        thread::sleep(POLL_INTERVAL);
    };
    if !status.success() {
        return Err(io::Error::other(status.to_string()));
    }
    Ok(String::from_utf8_lossy(&output.into_bytes()?).into_owned())
}

/// A figure that a GPU does not give is `[N/A]` or `[Not Supported]`. Memory is in MiB.
pub(crate) fn read_cards(text: &str) -> Vec<Card> {
    let card = |line: &str| {
        let &[index, uuid, memory, utilization, model] = &Vec::from_iter(line.splitn(5, ',').map(str::trim))[..] else {
            return None;
        };
        let gpu =
            Gpu { index: index.parse().ok()?, uuid: uuid.into(), model: model.into(), memory: read_memory(memory) };
        Some(Card { gpu, utilization: utilization.parse().unwrap_or(0.0), processes: BTreeMap::new() })
    };
    text.lines().filter_map(card).collect()
}

fn read_memory(text: &str) -> Option<Bytes> {
    text.trim().parse::<u32>().ok().map(|size| Bytes(u64::from(size) << 20))
}

fn add_processes(cards: &mut [Card], text: &str) {
    for (uuid, rest) in text.lines().filter_map(|line| line.split_once(',')) {
        let (pid, memory) = rest.split_once(',').unwrap_or((rest, ""));
        // A process whose number is withheld is still somebody's.
        let pid = pid.trim().parse().unwrap_or(0);
        for card in cards.iter_mut().filter(|card| card.gpu.uuid == uuid.trim()) {
            card.processes.insert(pid, read_memory(memory).filter(|_| pid != 0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTED: &str = "0, GPU-aa11, 81920, 97, NVIDIA A100-SXM4-80GB\n\
                          Unable to determine the device handle for GPU 0000:02:00.0: Unknown Error\n\
                          2, GPU-bb22, [N/A], [Not Supported], Quadro, old\n";

    #[test]
    fn gaps_in_the_figures_and_stray_lines_are_passed_over() {
        let mut cards = read_cards(LISTED);
        add_processes(&mut cards, "GPU-bb22, 41, 258\nGPU-bb22, [N/A], [N/A]\nGPU-cc33, 7, 1\n");
        let seen = cards.iter().map(|it| {
            (it.gpu.index, it.gpu.memory, &*it.gpu.model, it.utilization, Vec::from_iter(it.processes.clone()))
        });
        assert_eq!(
            Vec::from_iter(seen),
            [
                (0, Some(Bytes(80 << 30)), "NVIDIA A100-SXM4-80GB", 97.0, vec![]),
                (2, None, "Quadro, old", 0.0, vec![(0, None), (41, Some(Bytes(258 << 20)))])
            ]
        );
    }
}
