//! A Pad that the operator after it can do itself.

use crate::dim::Dim;
use crate::ir::{Known, Node, Number, Op, Reason, Value, ensure};
use crate::rewrite::{Draft, Rewrite};

/// The layer reading past its Pad, and the pads that it then needs: all those before, then all those after.
fn absorb(layer: Node, zero_point: Option<Value>) -> Known<(Draft, Vec<i64>)> {
    let pad = layer.input(0).only_from(Op::Pad)?;
    let fills_with = |number: f64| {
        Known::Ok(pad.scalar_param("value", 2)?.map_or(0.0, Number::to_f64).to_bits() == number.to_bits())
    };
    let (is_zero, otherwise) = match zero_point {
        None => (fills_with(0.0)?, "the Pad does not fill with zeros"),
        Some(zero) => (
            pad.optional_input(2) == Some(zero) || fills_with(zero.scalar()?.to_f64())?,
            "the Pad does not fill with the zero point",
        ),
    };
    ensure(pad.text_or("mode", "constant") == "constant" && is_zero, otherwise)?;
    let fixed: Option<Vec<(i64, i64)>> =
        pad.padding()?.iter().map(|(before, after)| before.fixed().zip(after.fixed())).collect();
    let padding = fixed.ok_or(Reason("the Pad's amounts are computed"))?;
    let [(0, 0), (0, 0), spatial @ ..] = &padding[..] else { return Err(Reason("the Pad adds batches or channels")) };
    let mut pads: Vec<i64> = spatial.iter().map(|pair| pair.0).chain(spatial.iter().map(|pair| pair.1)).collect();
    ensure(pads.iter().all(|&amount| amount >= 0), "the Pad crops")?;
    match &**layer.text_or("auto_pad", "NOTSET") {
        b"VALID" => {}
        b"NOTSET" => pads
            .iter_mut()
            .zip(layer.ints("pads").unwrap_or_default())
            .for_each(|(sum, own)| *sum = sum.saturating_add(*own)),
        _ => return Err(Reason("it chooses its own padding")),
    }
    Ok((layer.draft().input(0, pad.input(0)).without_attribute("auto_pad").attribute("pads", pads.clone()), pads))
}

pub fn pad_into_conv(conv: Node) -> Rewrite {
    Ok(absorb(conv, None)?.0.into())
}

/// These pad with the input's zero point, which is input 2 of both.
pub fn pad_into_integer_conv(conv: Node) -> Rewrite {
    Ok(absorb(conv, conv.optional_input(2))?.0.into())
}

/// Never MaxPool, whose own padding cannot win as a zero can.
pub fn pad_into_average_pool(pool: Node) -> Rewrite {
    let (padded, pads) = absorb(pool, None)?;
    let source = pool.input(0).producer()?.input(0).shape()?;
    ensure(
        source[2..].iter().all(Dim::is_nonzero),
        "runtimes do not pool an empty image: {nonempty_dims} rules that out",
    )?;
    let has_own = pool.ints("pads").is_some_and(|own| own.iter().any(|&amount| amount != 0));
    ensure(!has_own || pool.flag("count_include_pad"), "its own padding does not count toward the average")?;
    ensure(!pool.flag("ceil_mode"), "it rounds its size up")?;
    let kernel = pool.ints("kernel_shape").unwrap_or_default();
    ensure(
        pads.iter().zip(kernel.iter().cycle()).all(|(pad, size)| pad < size),
        "the padding is as wide as the kernel",
    )?;
    Ok(padded.attribute("count_include_pad", 1).into())
}
