package audit

import (
	"encoding/json/jsontext"
	"strconv"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
)

// This file encodes states byte for byte as events store them. Comparing bytes is several times faster than
// decoding each event's state, and leaves no field unchecked.

// A jsonObject is an unterminated JSON object. Its methods omit zero values.
type jsonObject []byte

func (o jsonObject) appendName(name string) jsonObject {
	if o[len(o)-1] != '{' {
		o = append(o, ',')
	}
	return append(append(append(o, '"'), name...), '"', ':')
}

func (o jsonObject) appendNumber(name string, n int64) jsonObject {
	if n == 0 {
		return o
	}
	return strconv.AppendInt(o.appendName(name), n, 10)
}

func (o jsonObject) appendString(name, text string) jsonObject {
	if text == "" {
		return o
	}
	o, _ = jsontext.AppendQuote(o.appendName(name), text) // text was decoded from valid JSON
	return o
}

func appendAccountState(b []byte, a *domain.AccountState) []byte {
	o := jsonObject(append(b, '{'))
	if a.Frozen {
		o = append(o.appendName("frozen"), "true"...)
	}
	if len(a.Wallets) > 0 {
		o = append(o.appendName("wallets"), '[')
		for i := range a.Wallets {
			w := &a.Wallets[i]
			o = append(o, '{').appendString("currency", string(w.Currency)).
				appendNumber("available", w.Available).appendNumber("pending", w.Pending).appendNumber("coupons", w.Coupons).appendNumber("reserved", w.Reserved).
				appendNumber("withdrawing", w.Withdrawing).appendNumber("withdrawn", w.Withdrawn).
				appendNumber("platform_fees", w.PlatformFees).appendNumber("channel_fees", w.ChannelFees).
				appendNumber("deposited", w.Deposited).appendNumber("sent_count", w.SentCount).appendNumber("sent_amount", w.SentAmount).
				appendNumber("received_count", w.ReceivedCount).appendNumber("received_amount", w.ReceivedAmount).
				appendNumber("day", int64(w.Day)).appendNumber("day_sent", w.DaySent).appendNumber("day_received", w.DayReceived)
			o = append(o, '}', ',')
		}
		o[len(o)-1] = ']'
	}
	return append(o, '}')
}

func appendPacketCounters(b []byte, s *domain.PacketCounters) []byte {
	o := jsonObject(append(b, '{')).appendNumber("draws", s.Draws).
		appendNumber("claimed_count", s.ClaimedCount).appendNumber("claimed_amount", s.ClaimedAmount).appendNumber("deducted_amount", s.DeductedAmount).
		appendNumber("paid_count", s.PaidCount).appendNumber("paid_amount", s.PaidAmount).appendNumber("refunded_amount", s.RefundedAmount)
	if s.PaidCount > 0 {
		o = append(o.appendName("best"), '{').appendString("user_id", string(s.LargestShare.User)).appendNumber("amount", s.LargestShare.Amount).appendNumber("draw", s.LargestShare.Draw)
		o = append(o, '}')
	}
	if !s.EmptiedAt.IsZero() {
		o = append(s.EmptiedAt.AppendFormat(append(o.appendName("emptied_at"), '"'), time.RFC3339Nano), '"')
	}
	return append(o.appendString("closed", string(s.Closed)).appendString("seed", s.Seed), '}')
}
