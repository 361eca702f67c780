//! One queue's messages: which are visible or in flight, and which receipt handles are valid.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

const MAX_VISIBILITY: Duration = Duration::from_secs(12 * 3600);

pub struct Queue {
    pub visibility: Duration,
    pub in_flight_cap: usize,
    pub has_redrive: bool,
    /// How often each message was received, in the order of sending. Deleted messages stay listed.
    pub receive_counts: Vec<u32>,
    pub most_in_flight: usize,
    pub last_delete: Option<Instant>,
    pub(super) is_fifo: bool,
    /// Wakes the long polls that wait while it is empty.
    pub(super) arrivals: Arc<Notify>,
    messages: HashMap<usize, Message>,
    visible: BTreeSet<usize>,
    hidden: BTreeSet<(Instant, usize)>,
    /// The reply to each FIFO receive, by its attempt id.
    attempts: HashMap<String, Vec<Delivery>>,
    deduplication_ids: HashSet<String>,
}

struct Message {
    body: String,
    group: Option<String>,
    /// When it was received, and until when it is hidden.
    lease: Option<(Instant, Instant)>,
}

#[derive(Clone)]
pub(super) struct Delivery {
    pub id: usize,
    pub receive_count: u32,
    pub body: String,
    pub group: Option<String>,
}

impl Delivery {
    pub fn handle(&self) -> String {
        format!("handle:{}:{}", self.id, self.receive_count)
    }
}

impl Default for Queue {
    fn default() -> Self {
        Self::new("")
    }
}

impl Queue {
    pub(super) fn new(name: &str) -> Self {
        Self {
            visibility: Duration::from_secs(30),
            in_flight_cap: 120_000,
            has_redrive: true,
            receive_counts: Vec::new(),
            most_in_flight: 0,
            last_delete: None,
            is_fifo: name.ends_with(".fifo"),
            arrivals: Arc::default(),
            messages: HashMap::new(),
            visible: BTreeSet::new(),
            hidden: BTreeSet::new(),
            attempts: HashMap::new(),
            deduplication_ids: HashSet::new(),
        }
    }

    pub fn send(&mut self, body: &str, group: Option<&str>) {
        assert!(group.is_some() || !self.is_fifo, "a FIFO queue needs a group");
        let id = self.receive_counts.len();
        self.receive_counts.push(0);
        self.messages
            .insert(id, Message { body: body.into(), group: group.map(String::from), lease: None });
        self.visible.insert(id);
        self.arrivals.notify_waiters();
    }

    /// The bodies and groups of the messages that are not deleted, in the order of their sending.
    pub fn contents(&self) -> Vec<(String, Option<String>)> {
        let messages = (0..self.receive_counts.len()).filter_map(|id| self.messages.get(&id));
        messages.map(|message| (message.body.clone(), message.group.clone())).collect()
    }

    pub(super) fn send_once(
        &mut self,
        body: &str,
        group: Option<&str>,
        deduplication_id: Option<&str>,
    ) {
        if deduplication_id.is_none_or(|id| self.deduplication_ids.insert(id.into())) {
            self.send(body, group);
        }
    }

    /// How many messages it has: (visible, in flight).
    pub fn counts(&mut self) -> (usize, usize) {
        self.expire(Instant::now());
        (self.visible.len(), self.hidden.len())
    }

    /// Ends every lease, as if their time had passed.
    pub fn expire_all(&mut self) {
        self.expire(Instant::now() + MAX_VISIBILITY);
    }

    fn expire(&mut self, now: Instant) {
        while let Some(&(until, id)) = self.hidden.first()
            && until <= now
        {
            self.set_lease(id, None);
        }
    }

    fn set_lease(&mut self, id: usize, lease: Option<(Instant, Instant)>) {
        let old = std::mem::replace(&mut self.messages.get_mut(&id).unwrap().lease, lease);
        match old {
            Some((_, until)) => self.hidden.remove(&(until, id)),
            None => self.visible.remove(&id),
        };
        match lease {
            Some((_, until)) => self.hidden.insert((until, id)),
            None => self.visible.insert(id),
        };
        self.most_in_flight = self.most_in_flight.max(self.hidden.len());
    }

    pub(super) fn is_at_cap(&mut self) -> bool {
        self.counts().1 >= self.in_flight_cap
    }

    pub(super) fn receive(
        &mut self,
        max: usize,
        visibility: Duration,
        attempt: Option<&str>,
    ) -> Vec<Delivery> {
        let now = Instant::now();
        self.expire(now);
        let earlier = attempt.and_then(|attempt| self.attempts.get(attempt));
        let is_untouched =
            |delivery: &Delivery| self.message_of(&delivery.handle()).is_ok_and(|id| id.is_some());
        let deliveries = match earlier {
            Some(earlier) if earlier.iter().all(is_untouched) => earlier.clone(),
            _ => self.next_deliveries(max),
        };
        for delivery in &deliveries {
            self.receive_counts[delivery.id] = delivery.receive_count;
            self.set_lease(delivery.id, Some((now, now + visibility)));
        }
        if let Some(attempt) = attempt.filter(|_| !deliveries.is_empty()) {
            self.attempts.insert(attempt.into(), deliveries.clone());
        }
        deliveries
    }

    fn next_deliveries(&self, max: usize) -> Vec<Delivery> {
        let in_flight = self.hidden.iter().take_while(|_| self.is_fifo);
        let blocked: HashSet<_> = in_flight.map(|(_, id)| &self.messages[id].group).collect();
        let ready = self
            .visible
            .iter()
            .map(|&id| (id, &self.messages[&id]))
            .filter(|(_, message)| !blocked.contains(&message.group));
        let deliver = |(id, message): (usize, &Message)| Delivery {
            id,
            receive_count: self.receive_counts[id] + 1,
            body: message.body.clone(),
            group: message.group.clone(),
        };
        ready
            .take(max.min(self.in_flight_cap.saturating_sub(self.hidden.len())))
            .map(deliver)
            .collect()
    }

    /// The message for which this is the newest handle.
    fn message_of(&self, handle: &str) -> Result<Option<usize>, &'static str> {
        let parse = || {
            let (id, count) = handle.strip_prefix("handle:")?.split_once(':')?;
            Some((id.parse::<usize>().ok()?, count.parse::<u32>().ok()?))
        };
        let (id, count) = parse().ok_or("ReceiptHandleIsInvalid")?;
        Ok((self.messages.contains_key(&id) && self.receive_counts[id] == count).then_some(id))
    }

    /// Returns the body. An older handle reports success and deletes nothing.
    pub(super) fn delete(&mut self, handle: &str) -> Result<Option<String>, &'static str> {
        self.expire(Instant::now());
        let Some(id) = self.message_of(handle)? else { return Ok(None) };
        if self.is_fifo && self.messages[&id].lease.is_none() {
            return Err("ReceiptHandleIsInvalid");
        }
        self.set_lease(id, None);
        self.visible.remove(&id);
        self.last_delete = Some(Instant::now());
        Ok(self.messages.remove(&id).map(|message| message.body))
    }

    pub(super) fn change_visibility(
        &mut self,
        handle: &str,
        visibility: Duration,
    ) -> Result<(), &'static str> {
        let now = Instant::now();
        self.expire(now);
        let id = self.message_of(handle)?.ok_or("InvalidParameterValue")?;
        let (received, _) =
            self.messages[&id].lease.ok_or("AWS.SimpleQueueService.MessageNotInflight")?;
        if now + visibility > received + MAX_VISIBILITY {
            return Err("InvalidParameterValue");
        }
        self.set_lease(id, Some((received, now + visibility)));
        Ok(())
    }
}
