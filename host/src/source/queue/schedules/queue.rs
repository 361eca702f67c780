//! A model of SQS.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub struct Message {
    pub group: usize,
    pub records: u64,
    pub receives: u32,
    pub hidden_until: Instant,
    pub is_deleted: bool,
}

pub struct Queue {
    pub messages: Vec<Message>,
    pub is_fifo: bool,
}

impl Queue {
    /// A FIFO group gives nothing while any of its messages is in flight.
    pub fn receive(&mut self, now: Instant, most: usize, visibility: Duration) -> Vec<usize> {
        let is_in_flight = |message: &Message| !message.is_deleted && message.hidden_until > now;
        let is_blocked = |group| {
            self.is_fifo
                && self.messages.iter().any(|other| other.group == group && is_in_flight(other))
        };
        let is_ready = |message: &Message| {
            !message.is_deleted && !is_in_flight(message) && !is_blocked(message.group)
        };
        let ready: Vec<_> = (0..self.messages.len())
            .filter(|&number| is_ready(&self.messages[number]))
            .take(most)
            .collect();
        for &number in &ready {
            self.messages[number].receives += 1;
            self.messages[number].hidden_until = now + visibility;
        }
        ready
    }

    /// `None` unless the handle is the message's newest.
    pub fn by_handle(&mut self, number: usize, handle: &str) -> Option<&mut Message> {
        Some(&mut self.messages[number]).filter(|message| message.receives.to_string() == handle)
    }
}
