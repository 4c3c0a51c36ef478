//! Extended attributes, and the targets of symbolic links.

use alloc::vec;
use alloc::vec::Vec;

use zerocopy::IntoBytes;

use crate::item::{Form, PREFIX, Subject, Transaction};
use crate::store::Purpose;
use crate::{BLOCK_SIZE, Error, MAX_NAME, Result, Volume, ensure};

/// The longest value or target.
pub const MAX_VALUE: usize = BLOCK_SIZE;
/// A longer one has a block of its own, and its item has the pointer and then the length.
const MAX_INLINE: usize = 1024;

impl Volume {
    /// The caller has made room for a block, and applies the transaction next.
    pub(crate) fn put_value(
        &mut self,
        transaction: &mut Transaction,
        key: &[u8],
        value: &[u8],
    ) -> Result {
        ensure(value.len() <= MAX_VALUE, Error::Invalid)?;
        if value.len() <= MAX_INLINE {
            transaction.put(key, value);
            return Ok(());
        }
        let mut block = value.to_vec();
        block.resize(BLOCK_SIZE, 0);
        let pointers = self.store.write_blocks(&mut block)?;
        let value = [pointers.as_bytes(), (value.len() as u16).as_bytes()].concat();
        transaction.push(key, &value, Form::Pointer);
        Ok(())
    }

    fn value(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(item) = self.store.get(key)? else {
            return Ok(None);
        };
        let (Some(pointer), Some(&length)) = (item.pointer(), item.value.last_chunk()) else {
            return Ok(Some(item.value.to_vec()));
        };
        let mut block = vec![0; BLOCK_SIZE];
        self.store.read_blocks(&[pointer], &mut block)?;
        block.truncate(u16::from_le_bytes(length).into());
        Ok(Some(block))
    }

    pub fn link_target(&mut self, inode: u64) -> Result<Vec<u8>> {
        let target = self.value(&Subject::LinkTarget.key(inode, &[]))?;
        target.ok_or(Error::Invalid)
    }

    pub fn attribute(&mut self, inode: u64, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.value(&Subject::Attribute.key(inode, name))
    }

    pub fn list_attributes(&mut self, inode: u64, visit: &mut dyn FnMut(&[u8])) -> Result {
        self.store
            .scan(Subject::Attribute.keys(inode), &mut |item| {
                visit(&item.key[PREFIX..]);
                Ok(true)
            })
    }

    /// Without a value, removes it.
    pub fn set_attribute(&mut self, inode: u64, name: &[u8], value: Option<&[u8]>) -> Result {
        ensure(name.len() <= MAX_NAME, Error::Invalid)?;
        let (mut transaction, key) = (Transaction::default(), Subject::Attribute.key(inode, name));
        let Some(value) = value else {
            transaction.remove(&key);
            return self.store.apply(&transaction);
        };
        let purpose = match self.store.get(&key)? {
            Some(old) if old.value.len() >= value.len() => Purpose::Replacement,
            _ => Purpose::Growth,
        };
        self.store.make_room(1, purpose)?;
        self.put_value(&mut transaction, &key, value)?;
        self.store.apply(&transaction)
    }
}

const _: () = assert!(4 + PREFIX + MAX_NAME + MAX_INLINE < BLOCK_SIZE / 3);
