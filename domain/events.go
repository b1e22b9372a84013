package domain

import "time"

// Deposited credits the available balance with money from outside the ledger.
type Deposited struct {
	User      UserID   `json:"user_id"`
	Currency  Currency `json:"currency"`
	Amount    int64    `json:"amount"`
	Available int64    `json:"available"`
	Request   string   `json:"request_hash"`
}

func (e Deposited) getCurrency() Currency { return e.Currency }

// Debited subtracts a packet's amount from its sender's available balance.
type Debited struct {
	Share
	Day Day `json:"day"`
}

// Refunded credits the sender with an unclaimed or reversed amount of a closed packet.
type Refunded struct {
	Share
	Cause Status `json:"cause"`
}

// Frozen stops an account from sending, spending and winning.
type Frozen struct {
	User   UserID `json:"user_id"`
	Reason string `json:"reason"`
}

// Unfrozen reverts Frozen.
type Unfrozen Frozen

// PacketSent opens a packet.
type PacketSent struct {
	Packet PacketID `json:"packet_id"`
	PacketSpec
	MaxShare   int64     `json:"max_share"`
	CreatedAt  time.Time `json:"created_at"`
	ExpiresAt  time.Time `json:"expires_at"`
	SeedHash   string    `json:"seed_hash"`
	Passphrase string    `json:"passphrase_digest,omitzero"`
	Request    string    `json:"request_hash"`
}

// PacketClosed ends claiming, by expiry or cancellation. Refund is the unclaimed amount.
type PacketClosed struct {
	Packet PacketID `json:"packet_id"`
	Cause  Status   `json:"cause"`
	Refund int64    `json:"refund"`
	Reason string   `json:"reason,omitzero"`
}

// PacketFinished is a packet's last event. It reveals the seed.
type PacketFinished struct {
	Packet   PacketID `json:"packet_id"`
	Sender   UserID   `json:"sender_id"`
	Currency Currency `json:"currency"`
	Status   Status   `json:"status"`
	Paid     int64    `json:"paid_amount"`
	Refunded int64    `json:"refunded_amount"`
	Luckiest UserID   `json:"luckiest_user_id,omitzero"`
	Seed     string   `json:"seed"`
}

// OperatorActed records an operator's action that moves no money itself.
type OperatorActed struct {
	Action string `json:"action"`
	Target string `json:"target"`
	Reason string `json:"reason"`
	// Details are the values that the action set, such as an API key's role or the text of new rules.
	Details string `json:"details,omitzero"`
}

func (e Deposited) applyTo(a *Account) {
	wallet := a.getOrCreateWallet(e.Currency)
	wallet.Available += e.Amount
	wallet.Deposited += e.Amount
}

func (e Debited) applyTo(a *Account) {
	wallet := a.getOrCreateWallet(e.Currency)
	*wallet = wallet.withQuotaDay(e.Day)
	wallet.Available -= e.Amount
	wallet.DaySent += e.Amount
	wallet.SentCount++
	wallet.SentAmount += e.Amount
}

func (e Refunded) applyTo(a *Account) { a.getOrCreateWallet(e.Currency).Available += e.Amount }
func (Frozen) applyTo(a *Account)     { a.state.Frozen = true }
func (Unfrozen) applyTo(a *Account)   { a.state.Frozen = false }

func (Deposited) Type() string      { return "account.deposited" }
func (Debited) Type() string        { return "account.debited" }
func (Refunded) Type() string       { return "account.refunded" }
func (Frozen) Type() string         { return "account.frozen" }
func (Unfrozen) Type() string       { return "account.unfrozen" }
func (PacketSent) Type() string     { return "packet.sent" }
func (PacketClosed) Type() string   { return "packet.closed" }
func (PacketFinished) Type() string { return "packet.finished" }
func (OperatorActed) Type() string  { return "operator.acted" }

func init() {
	registerEvents([]Descriptor{
		{Deposited{}, AccountStream, RequestKey, Visible, CategoryOther},
		{Debited{}, AccountStream, NoKey, Visible, CategorySent},
		{Refunded{}, AccountStream, NoKey, Visible, CategoryOther},
		{Frozen{}, AccountStream, RequestKey, Visible, NoCategory},
		{Unfrozen{}, AccountStream, RequestKey, Visible, NoCategory},
		{PacketSent{}, PacketStream, RequestKey, Hidden, CategorySent},
		{PacketClosed{}, PacketStream, NoKey, Visible, NoCategory},
		{PacketFinished{}, PacketStream, NoKey, Visible, NoCategory},
		{OperatorActed{}, OperatorStream, NoKey, Hidden, NoCategory},
	})
}
