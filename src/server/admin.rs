//! The admin listener's connections. They are few, and count against no public limit.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::accept::RETRY_AFTER;

const MOST_CONNECTIONS: usize = 64;
const LONGEST_HEAD: Duration = Duration::from_secs(5);
const LONGEST_CONNECTION: Duration = Duration::from_secs(60);

/// Serves until the process exits, so that a drain can be watched.
pub fn spawn(listener: std::net::TcpListener, router: Router) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    tokio::spawn(async move {
        let mut open = VecDeque::<JoinHandle<_>>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(RETRY_AFTER).await;
                continue;
            };
            // At the limit the oldest connection is closed, so that idle ones cannot block a health
            // check.
            open.retain(|it| !it.is_finished());
            if open.len() == MOST_CONNECTIONS {
                open.pop_front().inspect(JoinHandle::abort);
            }
            open.push_back(tokio::spawn(timeout(
                LONGEST_CONNECTION,
                serve(stream, router.clone()),
            )));
            tokio::task::yield_now().await;
        }
    });
    Ok(())
}

/// Serves a single request, so that no keep-alive connection takes up one of the few slots.
async fn serve(stream: TcpStream, router: Router) -> hyper::Result<()> {
    http1::Builder::new()
        .keep_alive(false)
        .title_case_headers(true)
        .timer(TokioTimer::new())
        .header_read_timeout(LONGEST_HEAD)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .await
}
