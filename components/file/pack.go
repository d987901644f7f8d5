package file

import (
	"encoding/binary"

	"github.com/jobrun/jobrun/components"
)

// Packing implements [distribute.Packer]. What it makes is the batch's pieces, each as name, data and whether it is packed.
func (o *Output) Packing(runID string) func([]byte, components.Batch, *components.Output) []byte {
	if o.direct() {
		return nil
	}
	o.nameRun(runID)
	return func(dst []byte, batch components.Batch, out *components.Output) []byte {
		s := o.stageRows(o.withoutUnfit(batch, out), out)
		defer encodedPool.Put(s)
		for _, p := range s.pieces {
			dst = append(binary.BigEndian.AppendUint32(dst, uint32(len(p.name))), p.name...)
			dst = append(binary.BigEndian.AppendUint32(dst, uint32(len(p.data))), p.data...)
			dst = append(dst, 0)
			if p.packed {
				dst[len(dst)-1] = 1
			}
		}
		return dst
	}
}

// unpack returns the pieces that Packing made, which share its bytes.
func unpack(packed []byte) (pieces []piece) {
	field := func() []byte {
		end := 4 + binary.BigEndian.Uint32(packed)
		value := packed[4:end:end]
		packed = packed[end:]
		return value
	}
	for len(packed) > 0 {
		p := piece{name: string(field()), data: field()}
		p.packed, packed = packed[0] == 1, packed[1:]
		pieces = append(pieces, p)
	}
	return pieces
}
