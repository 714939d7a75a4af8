//! A connection that has switched protocols, such as a WebSocket.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::upstream::Upgraded;

/// The upstream's end of a connection that has switched protocols.
pub struct Tunnel(pub(super) Upgraded);

impl Tunnel {
    /// Copies both ways until both ends have closed.
    pub async fn run(
        mut self,
        client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ) -> io::Result<()> {
        client.write_all_buf(&mut self.0.early_bytes).await?;
        client.flush().await?;
        tokio::io::copy_bidirectional(client, &mut self.0.socket).await?;
        Ok(())
    }
}
