//! A request whose URL leads to a result, before its ticket has been looked up.

use std::sync::Arc;
use std::time::Instant;

use http::request::Parts;

use super::context::Front;
use super::cors::Cors;
use super::links::Wait;
use super::returning::ClientKey;
use crate::job::Id;

pub struct Hop {
    pub front: Arc<Front>,
    pub id: Option<Id>,
    pub link: Wait,
    pub head: Box<Parts>,
    pub client: ClientKey,
    pub cors: Cors,
    pub arrived: Instant,
}
