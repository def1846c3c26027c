//! Runs a listener's connections, up to a limit.

use std::io;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};

/// The pause after a failed accept, which would otherwise spin while descriptors are short.
const ERROR_PAUSE: Duration = Duration::from_millis(50);

/// `accept` yields who connected and the task that serves them.
///
/// Past `limit`, the client with the most connections loses its oldest. Refusing newcomers instead
/// would let idle connections fail the kubelet's liveness probe, and so restart the daemon.
pub async fn serve_each<Client, Task, Accepting>(limit: usize, accept: impl Fn() -> Accepting)
where
    Client: PartialEq,
    Task: Future<Output = ()> + Send + 'static,
    Accepting: Future<Output = io::Result<(Client, Task)>>,
{
    let mut tasks = JoinSet::new();
    let mut open: Vec<(Client, AbortHandle)> = Vec::new();
    loop {
        let accepted = tokio::select! {
            accepted = accept() => accepted,
            Some(_) = tasks.join_next() => continue,
        };
        let Ok((client, task)) = accepted else {
            tokio::time::sleep(ERROR_PAUSE).await;
            continue;
        };
        open.retain(|(_, task)| !task.is_finished());
        if open.len() >= limit {
            let held_by = |client| open.iter().filter(|(other, _)| other == client).count();
            let oldest_last = (0..open.len()).rev();
            if let Some(index) = oldest_last.max_by_key(|index| held_by(&open[*index].0)) {
                open.remove(index).1.abort();
            }
        }
        open.push((client, tasks.spawn(task)));
        // Lets the evicted connection close, and the new one be read, before the next accept.
        tokio::task::yield_now().await;
    }
}
