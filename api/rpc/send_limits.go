package rpc

import (
	"iter"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/hongbao-ledger/hongbao/api/rpc/hongbaov1"
	"github.com/hongbao-ledger/hongbao/app/inflight"
	"github.com/hongbao-ledger/hongbao/domain"
)

// Field numbers in SendRequest, the only request with repeated fields.
const (
	recipientsField protowire.Number = 10
	metadataField   protowire.Number = 16
)

// A checkedSendRequest carries a rejection out of the codec, whose own errors become INTERNAL.
type checkedSendRequest struct {
	request   *pb.SendRequest
	rejection error
}

// receiveChecked is receive, except that a SendRequest with too many entries is rejected without
// being decoded. One message of empty entries would decode to many times its size.
func receiveChecked(receive func(any) error, message any) error {
	request, ok := message.(*pb.SendRequest)
	if !ok {
		return receive(message)
	}
	checked := &checkedSendRequest{request: request}
	if err := receive(checked); err != nil {
		return err
	}
	return checked.rejection
}

func (c budgetCodec) Unmarshal(data mem.BufferSlice, value any) error {
	checked, ok := value.(*checkedSendRequest)
	if !ok {
		return c.CodecV2.Unmarshal(data, value)
	}
	if data.Len() > inflight.ExemptBytes {
		buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
		defer buffer.Free()
		if err := checkEntryCounts(buffer.ReadOnlyData()); err != nil {
			checked.rejection = newStatusError(err)
			return nil
		}
		data = mem.BufferSlice{buffer}
	}
	return c.CodecV2.Unmarshal(data, checked.request)
}

func checkEntryCounts(sendRequest []byte) error {
	var recipientCount, metadataCount int
	for number, value := range iterateFields(sendRequest) {
		switch number {
		case recipientsField:
			recipients, _ := protowire.ConsumeBytes(value)
			for range iterateFields(recipients) {
				recipientCount++
				if recipientCount > domain.MaxRecipients {
					return domain.ErrRecipientCount
				}
			}
		case metadataField:
			metadataCount++
			if metadataCount > domain.MaxMetadata {
				return domain.ErrMetadataCount
			}
		}
	}
	return nil
}

// iterateFields yields the number and encoded value of each field. It stops at malformed input,
// which the protobuf codec reports.
func iterateFields(message []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for rest := message; ; {
			number, _, fieldLength := protowire.ConsumeField(rest)
			if fieldLength < 0 {
				return
			}
			_, _, tagLength := protowire.ConsumeTag(rest)
			if !yield(number, rest[tagLength:fieldLength]) {
				return
			}
			rest = rest[fieldLength:]
		}
	}
}
