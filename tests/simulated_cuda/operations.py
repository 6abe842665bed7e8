"""CPU versions of the operations that only CUDA has, or that a CPU does too slowly in 16 bits."""

import torch

aten = torch.ops.aten


def lstm_cell(from_input, from_hidden, cell, input_bias=None, hidden_bias=None):
    gates = from_input + from_hidden + (0 if input_bias is None else input_bias + hidden_bias)
    enter, keep, fresh, show = gates.chunk(4, 1)
    enter, keep, fresh, show = enter.sigmoid(), keep.sigmoid(), fresh.tanh(), show.sigmoid()
    new_cell = keep * cell + enter * fresh
    return show * new_cell.tanh(), new_cell, torch.cat([enter, keep, fresh, show], 1)


def lstm_cell_backward(d_hidden, d_cell, cell, new_cell, gates, has_bias):
    enter, keep, fresh, show = gates.chunk(4, 1)
    squashed = new_cell.tanh()
    d_hidden = torch.zeros_like(cell) if d_hidden is None else d_hidden
    d_cell = d_hidden * show * (1 - squashed**2) + (0 if d_cell is None else d_cell)
    d_gates = [
        d_cell * fresh * enter * (1 - enter),
        d_cell * cell * keep * (1 - keep),
        d_cell * enter * (1 - fresh**2),
        d_hidden * squashed * show * (1 - show),
    ]
    d_gates = torch.cat(d_gates, 1)
    return d_gates, d_cell * keep, d_gates.sum(0) if has_bias else None


def widening(softmax):
    """On CUDA, a softmax can read float16 and write float32."""
    return lambda x, dim, widen: softmax(x.float() if widen else x, dim, False)


def narrowing(backward):
    return lambda grad, output, dim, dtype: backward(grad, output, dim, grad.dtype).to(dtype)


def accumulating_in_float32(product):
    """A tensor core's product. Mixed types go to the real one, which refuses them."""

    def multiply(*factors, **scales):
        if {x.dtype for x in factors} not in ({torch.float16}, {torch.bfloat16}):
            return product(*factors, **scales)
        return product(*(x.float() for x in factors), **scales).to(factors[0].dtype)

    return multiply


KERNELS = {
    aten._thnn_fused_lstm_cell.default: lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl.default: lstm_cell_backward,
    aten._efficientzerotensor.default: aten.zeros.default,
    aten._softmax.default: widening(aten._softmax),
    aten._log_softmax.default: widening(aten._log_softmax),
    aten._softmax_backward_data.default: narrowing(aten._softmax_backward_data),
    aten._log_softmax_backward_data.default: narrowing(aten._log_softmax_backward_data),
    **{op.default: accumulating_in_float32(op.default) for op in (aten.mm, aten.addmm, aten.bmm)},
}
