//! Runs a listener's connections, up to a limit.

use std::io;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};

/// The pause after a failed accept, which would otherwise spin while descriptors are short.
const ERROR_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Client<Id> {
    pub id: Id,
    /// Connections that don't count against it.
    pub allowance: usize,
}

/// `accept` yields who connected and the task that serves them.
///
/// Past `limit`, the client with the most connections loses its oldest. Refusing newcomers instead
/// would let idle connections fail the kubelet's liveness probe, and so restart the daemon.
pub async fn serve_each<Id, Task, Accepting>(limit: usize, accept: impl Fn() -> Accepting)
where
    Id: PartialEq,
    Task: Future<Output = ()> + Send + 'static,
    Accepting: Future<Output = io::Result<(Client<Id>, Task)>>,
{
    let mut tasks = JoinSet::new();
    let mut open: Vec<(Client<Id>, AbortHandle)> = Vec::new();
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
        if open.len() >= limit
            && let Some(index) = to_evict(&open)
        {
            open.remove(index).1.abort();
        }
        open.push((client, tasks.spawn(task)));
        // Lets the evicted connection close, and the new one be read, before the next accept.
        tokio::task::yield_now().await;
    }
}

/// `open` is oldest first.
fn to_evict<Id: PartialEq, Task>(open: &[(Client<Id>, Task)]) -> Option<usize> {
    let excess = |client: &Client<Id>| {
        let held = open.iter().filter(|(other, _)| other == client).count();
        held.saturating_sub(client.allowance)
    };
    // Of equal keys, `max_by_key` takes the last.
    (0..open.len())
        .rev()
        .max_by_key(|index| excess(&open[*index].0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a connection of that client. `k`, the kubelet, has an allowance of two.
    fn evicted(clients: &str) -> Option<usize> {
        let connection = |id| {
            let allowance = if id == 'k' { 2 } else { 0 };
            (Client { id, allowance }, ())
        };
        to_evict(&clients.chars().map(connection).collect::<Vec<_>>())
    }

    #[test]
    fn the_greediest_client_loses_its_oldest_connection() {
        assert_eq!(evicted("abcbb"), Some(1));
        assert_eq!(evicted("akkkk"), Some(1));
    }

    #[test]
    fn a_flood_from_many_addresses_spares_the_kubelet() {
        assert_eq!(evicted("kkabcd"), Some(2));
    }
}
