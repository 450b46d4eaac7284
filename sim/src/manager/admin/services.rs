//! The register of services.

use std::collections::BTreeMap;

use tavor_ib::mad::Status;
use tavor_ib::mad::admin::{SaMad, ServiceRecord};
use tavor_ib::{Duration, Gid, Instant, PKey, ServiceId};

use super::query::{Pattern, Table};

const MOST_SERVICES: usize = 1 << 16;
const WIDTHS: &[u16] = &[
    64, 128, 16, 16, 32, 128, 512, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 16, 16, 16, 16,
    16, 16, 16, 16, 32, 32, 32, 32, 64, 64,
];
const ID_AND_GID: u64 = 0b11;
const PKEY: u64 = 1 << 2;
const LEASE: u64 = 1 << 4;

/// Records, with when each lapses. Lapsed ones go when next looked for, so they need no timer.
#[derive(Debug, Default)]
pub(super) struct Services(BTreeMap<(ServiceId, Gid, PKey), (ServiceRecord, Option<Instant>)>);

impl Services {
    pub(super) fn register(
        &mut self,
        now: Instant,
        request: &SaMad,
    ) -> Result<ServiceRecord, Status> {
        let (mut record, components) = (named_record(request)?, request.components.get());
        if components & PKEY == 0 {
            record.pkey.set(PKey::DEFAULT);
        }
        if components & LEASE == 0 {
            record.lease.set(ServiceRecord::FOR_EVER);
        }
        let key = (record.id.get(), record.gid, record.pkey.get());
        if self.0.len() == MOST_SERVICES && !self.0.contains_key(&key) {
            self.expire(now);
            if self.0.len() == MOST_SERVICES {
                return Err(Status::NO_RESOURCES);
            }
        }
        let lease = Some(record.lease.get()).filter(|&lease| lease != ServiceRecord::FOR_EVER);
        // The key is a secret, and nothing here needs it.
        record.key = [0; 16];
        self.0.insert(
            key,
            (
                record,
                lease.map(|lease| now + Duration::from_secs(lease.into())),
            ),
        );
        Ok(record)
    }

    pub(super) fn delete(&mut self, now: Instant, request: &SaMad) -> Result<Table, Status> {
        named_record(request)?;
        self.expire(now);
        let pattern = Pattern::new(
            request,
            request.components.get() & (ID_AND_GID | PKEY),
            WIDTHS,
        );
        let deleted = self
            .0
            .extract_if(.., |_, (record, _)| pattern.matches(record))
            .next();
        Table::of(deleted.map(|(_, (record, _))| record))
    }

    pub(super) fn find(&mut self, now: Instant, request: &SaMad) -> Result<Table, Status> {
        self.expire(now);
        Table::matching(request, WIDTHS, self.0.values().map(|&(record, _)| record))
    }

    fn expire(&mut self, now: Instant) {
        self.0.retain(|_, (_, end)| end.is_none_or(|end| now < end));
    }
}

fn named_record(request: &SaMad) -> Result<ServiceRecord, Status> {
    let is_named = request.components.get() & ID_AND_GID == ID_AND_GID;
    is_named
        .then(|| request.read())
        .ok_or(Status::TOO_FEW_COMPONENTS)
}
