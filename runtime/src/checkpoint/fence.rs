//! Keeps a process that has lost a job's folder from changing it, and empties the folder so that this still holds.
//!
//! A put to a store may land long after its process was given up. A fence is an empty checkpoint that takes the number
//! which such a put would have, so that it fails.

use std::path::Path;

use super::folder::{JobFolder, list, number_of, unless_damaged};
use super::lease::Lease;
use super::metadata::{self, Checkpoint, FILE_NAME, Metadata};
use crate::Result;
use crate::storage::Location;

impl JobFolder {
    /// Makes sure that the newest checkpoint stays the newest until this process puts one. If the put of another may still be
    /// on its way, its number is taken by a fence.
    pub(crate) fn settle(&self) -> Result<()> {
        let Some(lease) = self.lease() else { return Ok(()) };
        lease.check()?;
        if lease.needs_fence() && self.location.info_if_there()?.is_some() {
            let fence = metadata::encode(&Metadata { is_fence: true, ..Metadata::default() })?;
            let mut number = self.checkpoints()?.last().map_or(0, |(number, _)| *number) + 1;
            while !self.checkpoint(number).join(FILE_NAME).put_if_absent(&fence)? {
                lease.check()?;
                number += 1;
            }
        }
        lease.set_needs_fence(false);
        Ok(())
    }

    /// Deletes the folder.
    pub(crate) fn clear(&self) -> Result<()> {
        if self.lease().is_some_and(Lease::needs_fence) {
            // A put that a cancellation has left on its way must not land in the empty folder.
            self.settle()?;
            return self.clear_for_new_run();
        }
        self.clear_but(None)
    }

    /// Deletes all that is in the folder, but for a fence that has yet to be followed by a checkpoint.
    pub(crate) fn clear_for_new_run(&self) -> Result<()> {
        let Some((_, newest)) = self.checkpoints()?.pop() else { return self.clear_but(None) };
        let is_fence = unless_damaged(Checkpoint::read(&newest))?.is_some_and(|read| read.metadata.is_fence);
        self.clear_but(is_fence.then_some(newest.path()))
    }

    /// The newest checkpoint goes after the others, so that a crash cannot bring an older one back.
    fn clear_but(&self, kept: Option<&Path>) -> Result<()> {
        let mut doomed: Vec<Location> =
            self.checkpoints()?.into_iter().map(|(_, checkpoint)| checkpoint).collect();
        doomed.retain(|checkpoint| Some(checkpoint.path()) != kept);
        let mut rest = Vec::new();
        if self.lease().is_none() {
            rest.push(self.location.path().to_owned());
        } else {
            // What is listed before the check is none of a process that takes over.
            for entry in list(&self.location)?.into_iter().filter(|entry| number_of(entry).is_none()) {
                let within = list(&entry)?;
                rest.extend(
                    if within.is_empty() { vec![entry] } else { within }
                        .iter()
                        .map(|it| it.path().to_owned()),
                );
            }
            self.check_is_held()?;
        }
        doomed.iter().try_for_each(Location::delete)?;
        // A process that takes over from here on finds no checkpoint that names the rest.
        self.check_is_held()?;
        self.location.storage().delete(&rest)
    }
}
