//! One billing cap over runs that go side by side.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Meter;

pub struct Purse {
    cap: u64,
    /// Each run's meter, and what it will have billed when the step that it is taking ends.
    runs: Mutex<Vec<(Arc<Meter>, u64)>>,
}

/// One run's use of a [`Purse`].
#[derive(Clone)]
pub struct Account {
    purse: Arc<Purse>,
    run: usize,
}

impl Purse {
    pub fn new(cap: u64) -> Arc<Self> {
        Arc::new(Self { cap, runs: Mutex::default() })
    }

    pub fn account(self: &Arc<Self>, meter: Arc<Meter>) -> Account {
        let mut runs = self.runs();
        runs.push((meter, 0));
        Account { purse: self.clone(), run: runs.len() - 1 }
    }

    fn runs(&self) -> MutexGuard<'_, Vec<(Arc<Meter>, u64)>> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Account {
    pub fn allowance(&self) -> u64 {
        self.left(&self.purse.runs())
    }

    /// Sets bytes aside for the run's next step, or says how many there are.
    pub fn promise(&self, bytes: u64) -> Result<(), u64> {
        let mut runs = self.purse.runs();
        let left = self.left(&runs);
        if bytes > left {
            return Err(left);
        }
        let (meter, promised) = &mut runs[self.run];
        *promised = meter.bytes_billed.get() + bytes;
        Ok(())
    }

    /// Gives back what was set aside and not billed.
    pub fn settle(&self) {
        self.purse.runs()[self.run].1 = 0;
    }

    fn left(&self, runs: &[(Arc<Meter>, u64)]) -> u64 {
        let taken = |(run, (meter, promised)): (usize, &(Arc<Meter>, u64))| {
            meter.bytes_billed.get().max(if run == self.run { 0 } else { *promised })
        };
        self.purse.cap.saturating_sub(runs.iter().enumerate().map(taken).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_one_run_is_about_to_bill_is_not_there_for_another() {
        let (purse, meter) = (Purse::new(100), Arc::<Meter>::default());
        let (first, second) = (purse.account(meter.clone()), purse.account(Arc::default()));
        first.promise(70).unwrap();
        assert_eq!(second.promise(40), Err(30));
        meter.bytes_billed.add(50);
        first.settle();
        assert_eq!((second.promise(40), first.allowance()), (Ok(()), 10));
    }
}
