package app

import (
	"context"

	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/domain"
)

// An object is what a use case accesses. An end user must satisfy every part that it has.
// The zero value has no part, and denies every end user.
type object struct {
	hasPacket, hasOwner, hasGroup bool

	packet domain.PacketID // the user must be its sender or in its audience
	owner  domain.UserID   // the user must be the owner
	group  string          // the user's token must list it, unless it is empty
}

// keysOnly is the object of a use case that only API keys may call.
var keysOnly object

func newUserObject(owner domain.UserID) object  { return object{hasOwner: true, owner: owner} }
func newGroupObject(group string) object        { return object{hasGroup: true, group: group} }
func newPacketObject(id domain.PacketID) object { return object{hasPacket: true, packet: id} }

// newMemberObject is the object of a user who acts in a group.
func newMemberObject(owner domain.UserID, group string) object {
	return object{hasOwner: true, owner: owner, hasGroup: true, group: group}
}

func (s *Service) authorizeEndUser(ctx context.Context, caller *auth.Caller, target object) error {
	if !target.hasPacket && !target.hasOwner && !target.hasGroup {
		return domain.ErrForbidden
	}
	if target.hasPacket {
		packet, err := s.deps.Reader.GetPacket(ctx, target.packet, nil)
		if err != nil {
			return err
		}
		if err := caller.AuthorizePacketRead(&packet.Sent.PacketSpec); err != nil {
			return err
		}
	}
	if target.hasOwner {
		if err := caller.RequireUser(target.owner); err != nil {
			return err
		}
	}
	return caller.RequireGroup(target.group)
}
