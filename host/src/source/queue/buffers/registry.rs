//! Which queues have a buffer. At the cap, the buffer that has been idle longest is evicted. A
//! buffer in use never is.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use lru::LruCache;
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use super::BufferError;
use super::buffer::Buffer;
use crate::aws::{Aws, AwsContext, QueueInfo, Sqs};
use crate::pool::CallKind;
use crate::sync::lock;

/// What all buffers share.
pub(super) struct Shared {
    pub context: Arc<AwsContext>,
    pub tasks: TaskTracker,
    /// Messages are also handed back from `Drop`, which may run outside the runtime.
    runtime: tokio::runtime::Handle,
}

impl Shared {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(task, &self.runtime);
    }
}

type Load = OnceCell<Result<(Arc<Sqs>, QueueInfo), BufferError>>;

pub(super) struct Registry {
    aws: Arc<Aws>,
    pub shared: Arc<Shared>,
    max_buffers: usize,
    state: Mutex<State>,
}

struct State {
    /// Each with its number of users.
    in_use: HashMap<Arc<str>, (Arc<Buffer>, usize)>,
    idle: LruCache<Arc<str>, Arc<Buffer>>,
    loads: HashMap<Arc<str>, Weak<Load>>,
    is_closed: bool,
}

/// Keeps a buffer from being evicted.
pub(super) struct Loan<'a> {
    registry: &'a Registry,
    pub buffer: Arc<Buffer>,
}

/// One request that waits for a queue's attributes to load.
struct Waiter<'a> {
    registry: &'a Registry,
    url: Arc<str>,
    load: Arc<Load>,
}

impl Registry {
    pub fn new(aws: Arc<Aws>, context: Arc<AwsContext>, max_buffers: usize) -> Self {
        let shared = Arc::new(Shared {
            context,
            tasks: TaskTracker::new(),
            runtime: tokio::runtime::Handle::current(),
        });
        let state = State {
            in_use: HashMap::new(),
            idle: LruCache::unbounded(),
            loads: HashMap::new(),
            is_closed: false,
        };
        Self { aws, shared, max_buffers, state: Mutex::new(state) }
    }

    pub async fn borrow(&self, url: &str) -> Result<Loan<'_>, BufferError> {
        let waiter = {
            let mut state = lock(&self.state);
            if let Some(buffer) = state.take(url)? {
                return Ok(Loan { registry: self, buffer });
            }
            let known = state.loads.get(url).and_then(Weak::upgrade);
            let (url, load) = (
                Arc::<str>::from(url),
                known.filter(|load| !matches!(load.get(), Some(Err(_)))).unwrap_or_default(),
            );
            state.loads.insert(url.clone(), Arc::downgrade(&load));
            Waiter { registry: self, url, load }
        };
        // Waiters share the attributes and not a buffer, which could be evicted before they wake.
        let (sqs, info) = waiter.load.get_or_init(|| self.load(url)).await.clone()?;
        let mut state = lock(&self.state);
        if let Some(buffer) = state.take(url)? {
            return Ok(Loan { registry: self, buffer });
        }
        if state.in_use.len() + state.idle.len() >= self.max_buffers {
            state.idle.pop_lru().ok_or(BufferError::Full(self.max_buffers))?.1.close();
        }
        let buffer = Buffer::new(waiter.url.clone(), sqs, &info, self.shared.clone());
        state.in_use.insert(waiter.url.clone(), (buffer.clone(), 1));
        Ok(Loan { registry: self, buffer })
    }

    async fn load(&self, url: &str) -> Result<(Arc<Sqs>, QueueInfo), BufferError> {
        let context = &self.shared.context;
        let sqs = Sqs::connect(&self.aws, context, url).await;
        let sqs =
            sqs.map_err(|error| BufferError::Service { code: None, message: error.to_string() })?;
        let info = context.call(CallKind::Intake, || sqs.info()).await?;
        Ok((Arc::new(sqs), info))
    }

    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        state.in_use.values().for_each(|(buffer, _)| buffer.close());
        while let Some((_, buffer)) = state.idle.pop_lru() {
            buffer.close();
        }
        self.shared.tasks.close();
    }
}

impl State {
    fn take(&mut self, url: &str) -> Result<Option<Arc<Buffer>>, BufferError> {
        if self.is_closed {
            return Err(BufferError::Closed);
        }
        self.in_use.extend(self.idle.pop_entry(url).map(|(url, buffer)| (url, (buffer, 0))));
        Ok(self.in_use.get_mut(url).map(|(buffer, users)| {
            *users += 1;
            buffer.clone()
        }))
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let (mut state, url) = (lock(&self.registry.state), &self.buffer.url);
        let Some((_, users)) = state.in_use.get_mut(url) else { return };
        *users -= 1;
        if *users == 0 {
            state.in_use.remove(url);
            state.idle.put(url.clone(), self.buffer.clone());
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.registry.state);
        self.load = Arc::default();
        if state.loads.get(&self.url).is_some_and(|load| load.strong_count() == 0) {
            state.loads.remove(&self.url);
        }
    }
}
