//! The sizes of a linked image, and who calls whom in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use object::{
    Architecture, File, Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget,
    Section, SectionKind, SymbolKind,
};

#[derive(Default)]
pub(super) struct Image {
    pub code: u64,
    pub constants: u64,
    /// By address.
    functions: BTreeMap<u64, Function>,
}

#[derive(Default)]
struct Function {
    name: String,
    size: u64,
    /// The stack that it takes itself, if the compiler said.
    frame: Option<u64>,
    callees: BTreeSet<u64>,
}

impl Image {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let bytes =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let file = File::parse(&*bytes)?;
        let mut image = Self::default();
        for symbol in file
            .symbols()
            .filter(|symbol| symbol.kind() == SymbolKind::Text)
        {
            let name =
                without_arguments(&format!("{:#}", rustc_demangle::demangle(symbol.name()?)));
            let function = Function {
                name,
                size: symbol.size(),
                ..Function::default()
            };
            image
                .functions
                .insert(without_thumb_bit(symbol.address()), function);
        }
        for section in file.sections() {
            match (section.name()?, section.kind()) {
                (".stack_sizes", _) => image.read_frames(section.data()?)?,
                (".ARM.exidx" | ".eh_frame" | ".eh_frame_hdr", _) => {}
                (_, SectionKind::Text) => {
                    image.code += section.size();
                    image.read_calls(&file, &section)?;
                }
                (
                    _,
                    SectionKind::ReadOnlyData | SectionKind::ReadOnlyString | SectionKind::Data,
                ) => image.constants += section.size(),
                _ => {}
            }
        }
        Ok(image)
    }

    /// Each entry is a 32-bit address and a LEB128 size.
    fn read_frames(&mut self, mut table: &[u8]) -> Result<()> {
        while let Some((address, rest)) = table.split_first_chunk() {
            table = rest;
            let frame = leb128::read::unsigned(&mut table)?;
            let address = without_thumb_bit(u32::from_le_bytes(*address).into());
            self.functions
                .entry(address)
                .and_modify(|function| function.frame = Some(frame));
        }
        Ok(())
    }

    fn read_calls(&mut self, file: &File<'_>, section: &Section<'_, '_>) -> Result<()> {
        for (place, relocation) in section.relocations() {
            let RelocationTarget::Symbol(symbol) = relocation.target() else {
                continue;
            };
            let from_next_instruction = file.architecture() == Architecture::X86_64
                && relocation.kind() != RelocationKind::Absolute;
            let offset = relocation.addend() + if from_next_instruction { 4 } else { 0 };
            let target = without_thumb_bit(
                file.symbol_by_index(symbol)?
                    .address()
                    .wrapping_add_signed(offset),
            );
            if self.functions.contains_key(&target)
                && let Some((_, caller)) = self.functions.range_mut(..=place).next_back()
            {
                caller.callees.insert(target);
            }
        }
        Ok(())
    }

    /// Nothing, unless the linker kept the panic machinery; then the calls that lead into it.
    pub(super) fn ways_to_panic(&self) -> BTreeSet<String> {
        let machinery = self
            .functions
            .values()
            .find(|function| function.name.starts_with("core::panicking"));
        let Some(machinery) = machinery else {
            return BTreeSet::new();
        };
        let mut ways = BTreeSet::from([format!("{} is linked", machinery.name)]);
        for caller in self.functions.values().filter(|caller| !caller.may_panic()) {
            let callees = caller.callees.iter().map(|callee| &self.functions[callee]);
            ways.extend(
                callees
                    .filter(|callee| callee.may_panic())
                    .map(|callee| format!("{} calls {}", caller.name, callee.name)),
            );
        }
        ways
    }

    /// The code size, stack frame and name of each function, largest first.
    pub(super) fn listing(&self) -> String {
        let mut functions = Vec::from_iter(self.functions.values());
        functions.sort_by_key(|function| std::cmp::Reverse(function.size));
        let line = |Function {
                        name, size, frame, ..
                    }: &Function| {
            let frame = frame.map_or("-".into(), |bytes| bytes.to_string());
            format!("{size:>7} {frame:>6} {name}\n")
        };
        functions.into_iter().map(line).collect()
    }
}

impl Function {
    fn may_panic(&self) -> bool {
        let signs = ["panic", "_fail", "copy_from_slice"];
        self.name.starts_with("core::") && signs.iter().any(|sign| self.name.contains(sign))
    }
}

fn without_thumb_bit(address: u64) -> u64 {
    address & !1
}

/// A function's path without its generic arguments, which would be most of it.
fn without_arguments(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0);
    for character in name.replace("->", "").chars() {
        match character {
            '<' if depth > 0 || !short.is_empty() => depth += 1,
            '>' if depth > 0 => depth -= 1,
            '<' | '>' => {}
            _ if depth == 0 => short.push(character),
            _ => {}
        }
    }
    short.trim_end_matches(':').into()
}
