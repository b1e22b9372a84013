package api

import (
	"encoding/json/jsontext"

	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/domain"
)

// reasonRequest is the body of an operator's action.
type reasonRequest struct {
	Reason string `json:"reason"`
}

type redeemRequest struct {
	Reference string `json:"reference"`
}

// withBody decodes the JSON body before it calls handle.
func withBody[Body any](handle func(*exchange, Body) error) handler {
	return func(x *exchange) error {
		var body Body
		if err := x.decodeBody(&body); err != nil {
			return err
		}
		return handle(x, body)
	}
}

// listHandlers returns the handler of every operation. The operation gives the method and the path.
func (s *Server) listHandlers() map[*app.Operation]handler {
	return map[*app.Operation]handler{
		app.OpGetAccount: func(x *exchange) error {
			return x.writeResult(s.app.GetAccount(x.context(), &x.call, x.newAccountRequest(domain.DefaultCurrency)))
		},
		app.OpDeposit: withBody(func(x *exchange, body app.DepositRequest) error {
			return x.writeCreated(s.app.Deposit(x.context(), &x.call, x.newAccountCommand(), body))
		}),
		app.OpFreezeAccount: withBody(func(x *exchange, body reasonRequest) error {
			commit, err := s.app.FreezeAccount(x.context(), &x.call, x.newAccountCommand(), body.Reason)
			return x.writeUpdated(map[string]any{"user_id": x.userID(), "frozen": true}, commit, err)
		}),
		app.OpUnfreezeAccount: withBody(func(x *exchange, body reasonRequest) error {
			commit, err := s.app.UnfreezeAccount(x.context(), &x.call, x.newAccountCommand(), body.Reason)
			return x.writeUpdated(map[string]any{"user_id": x.userID(), "frozen": false}, commit, err)
		}),

		app.OpSendPacket: withBody(func(x *exchange, body app.SendRequest) error {
			packet, commit, err := s.app.SendPacket(x.context(), &x.call, x.getHeader(idempotencyKeyHeader), body)
			if err == nil {
				x.gin.Header("Location", "/v1/packets/"+string(packet.ID))
			}
			return x.writeCreated(packet, commit, err)
		}),
		app.OpGetPacket: func(x *exchange) error {
			return x.writeResult(s.app.GetPacket(x.context(), &x.call, x.newPacketRequest()))
		},
		app.OpCancelPacket: withBody(func(x *exchange, body reasonRequest) error {
			packet, commit, err := s.app.CancelPacket(x.context(), &x.call, x.packetID(), body.Reason)
			commit.Replayed = false // the route has no idempotency key, so it sends no replay header
			return x.writeUpdated(packet, commit, err)
		}),

		app.OpClaimShare: withBody(s.claimShare),
		app.OpClaimBatch: withBody(s.claimBatch),
		app.OpGrabPacket: withBody(s.grabPacket),
		app.OpListClaims: func(x *exchange) error {
			return x.writeResult(s.app.ListClaims(x.context(), &x.call, x.newPacketRequest(), x.newPageRequest()))
		},
		app.OpGetClaim: func(x *exchange) error {
			return x.writeResult(s.app.GetClaim(x.context(), &x.call, x.newPacketRequest(), x.userID()))
		},

		app.OpWithdraw: withBody(func(x *exchange, body app.WithdrawRequest) error {
			return x.writeCreated(s.app.Withdraw(x.context(), &x.call, x.newAccountCommand(), body))
		}),
		app.OpListWithdrawals: func(x *exchange) error {
			return x.writeResult(s.app.ListWithdrawals(x.context(), &x.call, x.userID(), x.newPageRequest()))
		},
		app.OpGetWithdrawal: func(x *exchange) error {
			return x.writeResult(s.app.GetWithdrawal(x.context(), &x.call, x.userID(), domain.WithdrawalID(x.getPathParam("withdrawal_id"))))
		},
		app.OpSaveDestination: withBody(func(x *exchange, body domain.Destination) error {
			commit, err := s.app.SaveDestination(x.context(), &x.call, x.newAccountCommand(), body)
			return x.writeUpdated(&body, commit, err)
		}),
		app.OpGetDestination: func(x *exchange) error {
			return x.writeResult(s.app.GetDestination(x.context(), &x.call, x.userID()))
		},
		app.OpRemoveDestination: func(x *exchange) error {
			return x.writeDeleted(s.app.RemoveDestination(x.context(), &x.call, x.newAccountCommand()))
		},
		app.OpListBatches: func(x *exchange) error {
			return x.writeResult(s.app.ListBatches(x.context(), &x.call, x.newPageRequest()))
		},
		app.OpGetBatch: func(x *exchange) error {
			return x.writeResult(s.app.GetBatch(x.context(), &x.call, x.batchID()))
		},
		app.OpListBatchWithdrawals: func(x *exchange) error {
			return x.writeResult(s.app.ListBatchWithdrawals(x.context(), &x.call, x.batchID(), x.newPageRequest()))
		},

		app.OpAuditPacket:  s.auditPacket,
		app.OpAuditAccount: s.auditAccount,
		app.OpGetLastVerification: func(x *exchange) error {
			report, err := s.app.GetLastVerification(x.context(), &x.call)
			return x.writeResult(map[string]jsontext.Value{"last": report}, err) // nil encodes as null
		},

		app.OpGetStatus:      func(x *exchange) error { return x.writeResult(s.app.GetStatus(x.context(), &x.call)) },
		app.OpGetDegradation: func(x *exchange) error { return x.writeResult(s.app.GetDegradation(x.context(), &x.call)) },
		app.OpSetDegradation: withBody(func(x *exchange, body app.DegradationRequest) error {
			return x.writeUpdated(s.app.SetDegradation(x.context(), &x.call, body))
		}),
		app.OpListTasks: func(x *exchange) error {
			request := app.TaskListRequest{PageRequest: x.newPageRequest(), State: x.query.Get("state"), Kind: x.query.Get("kind")}
			return x.writeResult(s.app.ListTasks(x.context(), &x.call, request))
		},
		app.OpGetTask: func(x *exchange) error {
			return x.writeResult(s.app.GetTask(x.context(), &x.call, x.getPathParam("id")))
		},
		app.OpRetryParkedTasks: withBody(func(x *exchange, body reasonRequest) error {
			return x.writeResult(s.app.RetryParkedTasks(x.context(), &x.call, body.Reason))
		}),
		app.OpRetryTask: withBody(func(x *exchange, body reasonRequest) error {
			return x.writeResult(s.app.RetryTask(x.context(), &x.call, x.getPathParam("id"), body.Reason))
		}),

		app.OpListSentPackets: func(x *exchange) error {
			return x.writeResult(s.app.ListSentPackets(x.context(), &x.call, x.userID(), x.newHistoryRequest()))
		},
		app.OpListReceived: func(x *exchange) error {
			return x.writeResult(s.app.ListReceived(x.context(), &x.call, x.userID(), x.newHistoryRequest()))
		},
		app.OpListInbox: func(x *exchange) error {
			return x.writeResult(s.app.ListInbox(x.context(), &x.call, x.userID(), x.newHistoryRequest()))
		},
		app.OpListStatement: func(x *exchange) error {
			return x.writeResult(s.app.ListStatement(x.context(), &x.call, x.newAccountRequest(""), x.newHistoryRequest()))
		},
		app.OpGetTotals: func(x *exchange) error {
			return x.writeResult(s.app.GetTotals(x.context(), &x.call, x.newAccountRequest(""), x.parseNumber("year")))
		},
		app.OpListGroupPackets: func(x *exchange) error {
			return x.writeResult(s.app.ListGroupPackets(x.context(), &x.call, x.getPathParam("group_id"), x.newHistoryRequest()))
		},

		app.OpListCoupons: func(x *exchange) error {
			return x.writeResult(s.app.ListCoupons(x.context(), &x.call, x.userID(), x.newHistoryRequest()))
		},
		app.OpGetCoupon: func(x *exchange) error {
			return x.writeResult(s.app.GetCoupon(x.context(), &x.call, x.userID(), x.packetID()))
		},
		app.OpRedeemCoupon: withBody(func(x *exchange, body redeemRequest) error {
			return x.writeUpdated(s.app.RedeemCoupon(x.context(), &x.call, x.userID(), x.packetID(), body.Reference))
		}),

		app.OpSubscribeToPacket: func(x *exchange) error {
			subscription, err := s.app.SubscribeToPacket(x.context(), &x.call, x.packetID(), x.lastEventID())
			return s.writeEventStream(x, subscription, err)
		},
		app.OpSubscribeToAccount: func(x *exchange) error {
			subscription, err := s.app.SubscribeToAccount(x.context(), &x.call, x.userID(), x.lastEventID())
			return s.writeEventStream(x, subscription, err)
		},
	}
}
