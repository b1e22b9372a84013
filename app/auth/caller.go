package auth

import (
	"slices"

	"github.com/hongbao-ledger/hongbao/domain"
)

// A Role is a kind of caller. Roles combine with | into the set that an operation allows.
type Role uint8

// The roles.
const (
	App     Role = 1 << iota // the app's backend: moves money for any user
	Admin                    // the operator: may do everything
	Auditor                  // reads, and changes nothing
	EndUser                  // one user of the app, with a token: acts and reads only as that user
)

// A Caller is who made a request. The Caller of a key is shared between requests: do not change it.
type Caller struct {
	// Actor names the caller in events. It is not secret.
	Actor string
	Role  Role
	// Key is the name of the caller's API key. An end user has none.
	Key string
	// User and Groups are the claims of an end user's token. Groups is never nil for an end user.
	User   domain.UserID
	Groups []string
}

var (
	errNotSelf    = domain.ErrForbidden.WithDetailf("a token acts and reads only as its own user")
	errNotInGroup = domain.ErrForbidden.WithDetailf("the token does not name this group")
)

// RequireRole rejects a caller that has none of the roles. An admin has them all.
func (c *Caller) RequireRole(roles Role) error {
	if c.Role&(roles|Admin) == 0 {
		return domain.ErrForbidden
	}
	return nil
}

// The checks below restrict end users. An API key passes all of them.

// RequireUser rejects an end user other than user.
func (c *Caller) RequireUser(user domain.UserID) error {
	if c.Role == EndUser && user != c.User {
		return errNotSelf
	}
	return nil
}

// RequireGroup rejects an end user whose token does not name group. Everyone is in the empty group.
func (c *Caller) RequireGroup(group string) error {
	if c.Role == EndUser && group != "" && !slices.Contains(c.Groups, group) {
		return errNotInGroup
	}
	return nil
}

func (c *Caller) isSenderOrKey(packet *domain.PacketSpec) bool {
	return c.RequireUser(packet.Sender) == nil
}

// AuthorizePacketRead rejects an end user who is neither the packet's sender nor in its audience. It also covers
// the packet's claims and events.
func (c *Caller) AuthorizePacketRead(packet *domain.PacketSpec) error {
	if c.isSenderOrKey(packet) {
		return nil
	}
	return packet.CheckAccess(c.User, c.Groups, true)
}

// RedactPacket returns the packet without its metadata, unless the caller is its sender or an API key.
func (c *Caller) RedactPacket(packet *domain.PacketState) *domain.PacketState {
	if c.isSenderOrKey(&packet.Sent.PacketSpec) {
		return packet
	}
	redacted := *packet
	redacted.Sent.Metadata = nil
	return &redacted
}
