//! What the benchmarks do with numbers.

use serde_json::Value;

pub type Random = rand_pcg::Pcg64Mcg;

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

/// For each of `count` numbers, on two threads.
pub fn each<T: Send>(count: u64, work: impl Fn(u64) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let second = scope.spawn(|| Vec::from_iter((count / 2..count).map(&work)));
        let first = Vec::from_iter((0..count / 2).map(&work));
        first.into_iter().chain(second.join().unwrap()).collect()
    })
}

/// Hosts `h0`, `h1`, ... of one CPU, each with its speed and the `<gridinfo>` element that describes it, less its host.
pub fn described(hosts: &[(f64, String)]) -> String {
    let compute =
        hosts.iter().enumerate().map(|(id, (speed, _))| format!("<host id='h{id}' cpus='1' speed='{speed}'/>"));
    let loads = hosts.iter().enumerate().map(|(id, (_, load))| format!("<{load} host='h{id}'/>"));
    format!("<compute>{}</compute><gridinfo>{}</gridinfo>", String::from_iter(compute), String::from_iter(loads))
}

/// Tasks of these costs in seconds, which may be copied.
pub fn tasks(costs: impl IntoIterator<Item = f64>) -> String {
    tasks_with("replicate='yes'", costs)
}

pub fn tasks_with(attributes: &str, costs: impl IntoIterator<Item = f64>) -> String {
    let tasks = costs.into_iter().map(|cost| format!("<task cost='{cost}s'/>"));
    format!("<tasks executable='sim' {attributes}>{}</tasks>", String::from_iter(tasks))
}
