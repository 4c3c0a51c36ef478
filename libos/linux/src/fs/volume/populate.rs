//! What a new volume starts with: as in Docker, a copy of the image's folder at its path.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;

use libos_core::{PAGE, PAGE_SIZE};
use libos_memory::{Buffer, MemoryObject, frames};
use libos_task::Result;
use libos_vfs::{Attributes, Content, Inode, Kind, Name};
use libos_volume::{Location, ROOT, Volume};

use super::mount::BUFFER_SIZE;
use super::platform::{self, errno};

/// A name that is yet to be copied.
struct Job {
    folder: Rc<Inode>,
    /// The folder's copy.
    directory: u64,
    name: Name,
}

struct Copier<'a> {
    volume: &'a mut Volume,
    buffer: Vec<u8>,
    /// A stack, since an image may be deeper than the kernel's own.
    jobs: Vec<Job>,
    /// The copies of the files with several names.
    copies: BTreeMap<u64, u64>,
}

impl Copier<'_> {
    fn add_jobs(&mut self, folder: &Rc<Inode>, directory: u64) -> Result {
        folder.directory()?.list(&mut |entry| {
            let is_full = self.jobs.len() == self.jobs.capacity();
            frames::reserve(usize::from(is_full) * 2 * size_of_val(&self.jobs[..]))?;
            let (folder, name) = (folder.clone(), entry.name);
            self.jobs.push(Job {
                folder,
                directory,
                name,
            });
            Ok(())
        })
    }

    fn copy_content(&mut self, object: &Rc<MemoryObject>, copy: u64) -> Result {
        for offset in (0..object.size()).step_by(BUFFER_SIZE) {
            let mut sink = Buffer::sink(&mut self.buffer[..]);
            object.read(offset, &mut sink)?;
            let (first, count) = (offset / PAGE, sink.done().div_ceil(PAGE_SIZE));
            (first..first + count as u64)
                .try_for_each(|index| self.volume.reserve(copy, index))
                .and_then(|()| {
                    let blocks = &mut self.buffer[..count * PAGE_SIZE];
                    self.volume.write(copy, first, blocks, object.size())
                })
                .map_err(errno)?;
            self.volume.unreserve(count as u64);
        }
        Ok(())
    }

    fn copy_inode(&mut self, inode: &Rc<Inode>) -> Result<u64> {
        let target = match &inode.content {
            Content::Symlink(target) => Some(&**target),
            _ => None,
        };
        let metadata = platform::metadata(inode.kind, &inode.attributes());
        let copy = self.volume.create(&metadata, target).map_err(errno)?;
        match &inode.content {
            Content::Directory(_) => return self.add_jobs(inode, copy).map(|()| copy),
            Content::Regular(object) => self.copy_content(object, copy)?,
            _ => {}
        }
        if inode.attributes().links > 1 {
            self.copies.insert(inode.number, copy);
        }
        Ok(copy)
    }

    fn run(
        &mut self,
        Job {
            folder,
            directory,
            name,
        }: Job,
    ) -> Result {
        let inode = folder.lookup(&name)?;
        if !inode.is_on_file_system_of(&folder) {
            return Ok(());
        }
        let copy = match self.copies.get(&inode.number) {
            Some(&copy) => copy,
            None => self.copy_inode(&inode)?,
        };
        // That way the folder keeps its time.
        let time = platform::metadata(folder.kind, &folder.attributes()).modified;
        let at = Location {
            directory,
            name: &name,
        };
        self.volume.link(at, copy, time).map_err(errno)
    }
}

/// Without a folder, the volume is empty and belongs to the application's user.
pub fn fill(volume: &mut Volume, folder: Option<Rc<Inode>>) -> Result {
    let user = crate::application::get().map_or((0, 0), |user| (user.uid, user.gid));
    let attributes = (folder.as_deref())
        .map_or_else(|| Attributes::new(0o755, user.0, user.1), Inode::attributes);
    let metadata = platform::metadata(Kind::Directory, &attributes);
    volume.set_metadata(ROOT, &metadata).map_err(errno)?;
    frames::reserve(BUFFER_SIZE)?;
    let mut copier = Copier {
        volume,
        buffer: vec![0; BUFFER_SIZE],
        jobs: Vec::new(),
        copies: BTreeMap::new(),
    };
    if let Some(folder) = folder {
        copier.add_jobs(&folder, ROOT)?;
        while let Some(job) = copier.jobs.pop() {
            copier.run(job)?;
            if Inode::has_large_cache() {
                folder.prune();
            }
        }
    }
    copier.volume.sync().map_err(errno)
}
