package domain

import "time"

// A withdrawal's events are all on its user's shard, in this order, each at most once:
// requested, batched, submitted (HTTP channel only), and then either paid or failed, never both.
// Every one repeats the Withdrawal of the first, unchanged. In each currency,
//
//	withdrawals = Wallet.Withdrawing + Wallet.Withdrawn
//	fees        = Wallet.PlatformFees + Wallet.ChannelFees

// A Withdrawal is a transfer from an account to an external destination. Amount = Net + PlatformFee + ChannelFee,
// where Net is at least 1 and no fee is negative.
type Withdrawal struct {
	ID          WithdrawalID `json:"withdrawal_id"`
	User        UserID       `json:"user_id"`
	Currency    Currency     `json:"currency"`
	Amount      int64        `json:"amount"` // gross
	Net         int64        `json:"net"`    // the amount that the destination receives
	PlatformFee int64        `json:"platform_fee"`
	ChannelFee  int64        `json:"channel_fee"`
	MaskedDestination
	RequestedAt time.Time `json:"requested_at"` // the time of the first event
}

func (w Withdrawal) getCurrency() Currency { return w.Currency }

// WithdrawalRequested, on the account's stream, moves Amount from Available to Withdrawing.
// The fees are Rate.Split(Amount), and the ID is DeriveWithdrawalID of the event's key.
type WithdrawalRequested struct {
	Withdrawal
	Rate  FeeRate `json:"fee_rate"`
	Sweep Day     `json:"sweep_day,omitzero"` // the day whose winnings these are; 0 for a user's request
	// RepeatsLost is set if the key has a WithdrawalLost. The event then also subtracts Amount from Reserved.
	RepeatsLost bool `json:"repeats_lost,omitzero"`
}

// WithdrawalLost, on the account's stream, records that a restore or a failover removed a WithdrawalRequested
// that the channel may have paid. It moves no money, but adds Amount to Reserved. It has the business key of the
// lost event, so only a repeat of that request, which gets the same transfer number, can spend the amount.
type WithdrawalLost struct {
	ID       WithdrawalID `json:"withdrawal_id"`
	User     UserID       `json:"user_id"`
	Currency Currency     `json:"currency"`
	Amount   int64        `json:"amount"` // gross
}

// WithdrawalBatched permanently binds a withdrawal to one batch and one channel. It moves no money. Its stream is
// the batch's part on the shard, which has no state.
type WithdrawalBatched struct {
	Withdrawal
	Batch    BatchID `json:"batch_id"`
	Channel  Channel `json:"channel"`
	Provider string  `json:"provider,omitzero"` // copied from the batch
}

// WithdrawalSubmitted, on the account's stream, is recorded before the first call to the HTTP
// channel: from here on the channel may have paid. It moves no money.
type WithdrawalSubmitted struct {
	Withdrawal
	Batch BatchID `json:"batch_id"`
}

// WithdrawalPaid, on the account's stream, takes Amount from Withdrawing, and adds Net to Withdrawn,
// PlatformFee to PlatformFees and ChannelFee to ChannelFees. Fees are earned only here.
type WithdrawalPaid struct {
	Withdrawal
	Batch     BatchID `json:"batch_id"`
	Reference string  `json:"reference,omitzero"` // the channel's identifier of the transfer
}

// WithdrawalFailed, on the account's stream, moves the whole Amount, including fees, from Withdrawing back to
// Available.
type WithdrawalFailed struct {
	Withdrawal
	Batch  BatchID `json:"batch_id"`
	Reason string  `json:"reason,omitzero"`
}

// The events below move no money.

// DestinationSaved sets the destination of a user's sweeps. It is on the user's destination stream, not the
// account stream, and the stream's state is the MaskedDestination.
type DestinationSaved struct {
	User UserID `json:"user_id"`
	MaskedDestination
}

// DestinationRemoved resets the destination stream's state to the zero MaskedDestination.
type DestinationRemoved struct {
	User UserID `json:"user_id"`
}

// BatchOpened, on the settlement stream, fixes which withdrawals a batch contains: see IncludesWithdrawal. A batch
// opens only after the previous batch is sealed.
type BatchOpened struct {
	Batch   BatchID         `json:"batch_id"`
	Day     Day             `json:"day"`
	Channel Channel         `json:"channel"`
	Until   time.Time       `json:"until"` // the day's cut-off, or the time of an early run
	Heads   ShardWatermarks `json:"heads"` // the time of each shard's last event
	// Provider identifies the payment provider behind the HTTP channel.
	Provider string `json:"provider,omitzero"`
}

// BatchSealed, on the settlement stream, follows the batch's last WithdrawalBatched.
// Totals has the sums of those events, by currency.
type BatchSealed struct {
	Batch  BatchID `json:"batch_id"`
	Totals Totals  `json:"totals"`
}

// SweepStarted, on the settlement stream, fixes the interval [From, Until) whose cash winnings are swept for Day.
// Days strictly increase, and intervals never overlap.
type SweepStarted struct {
	Day   Day       `json:"day"`
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
}

// SweepFinished, on the settlement stream, records that every saved destination has been processed.
type SweepFinished struct {
	Day Day `json:"day"`
}

// BatchExported records the export of a bank file. Like BatchReconciled, it is on the batch's own stream, which
// has no state. A repeated export requires a Reason.
type BatchExported struct {
	Batch  BatchID `json:"batch_id"`
	Rows   int64   `json:"rows"`
	Reason string  `json:"reason,omitzero"` // why the batch was exported again
}

// BatchReconciled is the report of comparing a statement with the log.
type BatchReconciled struct {
	Batch BatchID `json:"batch_id"`
	Reconciliation
}

// A Reconciliation is the result of comparing a channel's statement with the event log.
type Reconciliation struct {
	File        string           `json:"file"`
	SHA256      string           `json:"sha256"`
	Rows        int64            `json:"rows"`
	Matched     int64            `json:"matched"`
	Counts      map[string]int64 `json:"counts"`      // of differences, by kind
	Differences []Difference     `json:"differences"` // truncated to the first differences
}

// A Difference is one mismatch between a statement and the event log.
type Difference struct {
	Kind      string `json:"kind"`
	Transfer  string `json:"transfer_no"`
	Sheet     string `json:"sheet,omitzero"`
	Row       int    `json:"row,omitzero"`
	Log       string `json:"log,omitzero"`
	Statement string `json:"statement,omitzero"`
}

func (e WithdrawalRequested) applyTo(a *Account) {
	wallet := a.getOrCreateWallet(e.Currency)
	wallet.Available -= e.Amount
	wallet.Withdrawing += e.Amount
	if e.RepeatsLost {
		wallet.Reserved -= e.Amount
	}
}

func (e WithdrawalLost) applyTo(a *Account) { a.getOrCreateWallet(e.Currency).Reserved += e.Amount }

func (e WithdrawalPaid) applyTo(a *Account) {
	wallet := a.getOrCreateWallet(e.Currency)
	wallet.Withdrawing -= e.Amount
	wallet.Withdrawn += e.Net
	wallet.PlatformFees += e.PlatformFee
	wallet.ChannelFees += e.ChannelFee
}

func (e WithdrawalFailed) applyTo(a *Account) {
	wallet := a.getOrCreateWallet(e.Currency)
	wallet.Withdrawing -= e.Amount
	wallet.Available += e.Amount
}

func (WithdrawalRequested) Type() string { return "withdrawal.requested" }
func (WithdrawalBatched) Type() string   { return "withdrawal.batched" }
func (WithdrawalSubmitted) Type() string { return "withdrawal.submitted" }
func (WithdrawalPaid) Type() string      { return "withdrawal.paid" }
func (WithdrawalFailed) Type() string    { return "withdrawal.failed" }
func (WithdrawalLost) Type() string      { return "withdrawal.lost" }
func (DestinationSaved) Type() string    { return "destination.saved" }
func (DestinationRemoved) Type() string  { return "destination.removed" }
func (BatchOpened) Type() string         { return "batch.opened" }
func (BatchSealed) Type() string         { return "batch.sealed" }
func (BatchExported) Type() string       { return "batch.exported" }
func (BatchReconciled) Type() string     { return "batch.reconciled" }
func (SweepStarted) Type() string        { return "sweep.started" }
func (SweepFinished) Type() string       { return "sweep.finished" }

func init() {
	registerEvents([]Descriptor{
		{WithdrawalRequested{}, AccountStream, RequestKey, Visible, CategoryOther},
		{WithdrawalBatched{}, BatchPartStream, TransferKey, Hidden, NoCategory},
		{WithdrawalSubmitted{}, AccountStream, TransferKey, Visible, NoCategory},
		{WithdrawalPaid{}, AccountStream, TransferKey, Visible, NoCategory},
		{WithdrawalFailed{}, AccountStream, TransferKey, Visible, CategoryOther},
		{WithdrawalLost{}, AccountStream, RequestKey, Hidden, NoCategory},
		{DestinationSaved{}, DestinationStream, RequestKey, Hidden, NoCategory},
		{DestinationRemoved{}, DestinationStream, RequestKey, Hidden, NoCategory},
		{BatchOpened{}, SettlementStream, BatchKey, Hidden, NoCategory},
		{BatchSealed{}, SettlementStream, BatchKey, Hidden, NoCategory},
		{BatchExported{}, BatchStream, NoKey, Hidden, NoCategory},
		{BatchReconciled{}, BatchStream, NoKey, Hidden, NoCategory},
		{SweepStarted{}, SettlementStream, NoKey, Hidden, NoCategory},
		{SweepFinished{}, SettlementStream, NoKey, Hidden, NoCategory},
	})
}
