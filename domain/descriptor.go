package domain

// An Event is an immutable record of a state change. Its type name and JSON fields are the stored format.
type Event interface{ Type() string }

// A Descriptor holds the static properties of one event type. The file that defines an event registers its
// descriptor, and the codec, the write path, subscriptions and the history index derive their behaviour from it.
type Descriptor struct {
	// Prototype is the event's zero value. Its Type method returns the type name.
	Prototype  Event
	Stream     StreamKind
	Key        KeyKind
	Visibility Visibility
	// Category is the history category, or NoCategory. An event that can change an available balance needs one to
	// appear in statements.
	Category string
}

// A StreamKind is the kind of stream that contains an event.
type StreamKind uint8

// The kinds of stream. The last four have no state.
const (
	AccountStream StreamKind = iota
	PacketStream
	DestinationStream
	SettlementStream
	BatchStream
	BatchPartStream
	OperatorStream
	SettingsStream
)

// A KeyKind is the kind of business key that an event is stored under.
type KeyKind uint8

// The kinds of business key.
const (
	NoKey       KeyKind = iota
	RequestKey          // the caller's idempotency key, if the request has one
	ClaimKey            // the packet's side of a claim
	PayoutKey           // the winner's side of a claim
	TransferKey         // a withdrawal, after its request
	BatchKey            // a settlement batch
)

// Visibility defines whether the subscribers of an account or a packet, which include end users, receive an event.
type Visibility bool

// The visibilities.
const (
	Hidden  Visibility = false
	Visible Visibility = true
)

// The categories by which history entries are indexed. They are part of the stored format.
const (
	NoCategory     = ""
	CategorySent   = "sent"   // a packet that a user sent, or that was sent to a group
	CategoryCash   = "cash"   // a payout in cash
	CategoryCoupon = "coupon" // a payout as a coupon
	CategoryFailed = "failed" // a payout that was compensated
	CategoryOther  = "other"  // any other change of an available balance
)

var (
	descriptorsByType = map[string]Descriptor{}
	eventPrototypes   []Event
)

func registerEvents(descriptors []Descriptor) {
	for _, descriptor := range descriptors {
		descriptorsByType[descriptor.Prototype.Type()] = descriptor
		eventPrototypes = append(eventPrototypes, descriptor.Prototype)
	}
}

// GetDescriptor returns the descriptor of eventType. For an unknown type, it returns the zero value, which is Hidden
// and has no Prototype.
func GetDescriptor(eventType string) Descriptor { return descriptorsByType[eventType] }

// ListEventTypes returns one zero value of every type of event. The caller must not modify the slice.
func ListEventTypes() []Event { return eventPrototypes }

// GetHistoryCategory returns the category and the currency under which event is listed. An entry belongs to the
// event's account, except that a PacketSent belongs to its group and has no currency. If isEntry is false, no
// history lists the event, and the other results are empty.
func GetHistoryCategory(event Event) (category string, currency Currency, isEntry bool) {
	category = GetDescriptor(event.Type()).Category
	switch e := event.(type) {
	case PacketSent:
		if e.Group == "" {
			category = NoCategory
		}
	case WinnerNotified:
		if !e.CouponExpiresAt.IsZero() {
			category = CategoryCoupon
		}
	}
	if category == NoCategory {
		return NoCategory, "", false
	}
	if e, ok := event.(interface{ getCurrency() Currency }); ok {
		currency = e.getCurrency()
	}
	return category, currency, true
}
