package app

import (
	"regexp"
	"strings"

	"github.com/hongbao-ledger/hongbao/app/auth"
)

// An Operation identifies a use case, and holds the roles that may call it besides auth.Admin.
type Operation struct {
	// Name identifies the operation in rate limits and in openapi.yaml, for every transport:
	// "POST /v1/packets/{id}/claims".
	Name string
	// Method and Route identify it in metrics and logs: "POST" and "/v1/packets/:id/claims".
	Method, Route string

	roles      auth.Role
	isOptional bool // L1 sheds it
}

const (
	readerRoles = auth.App | auth.Auditor | auth.EndUser
	actorRoles  = auth.App | auth.EndUser
)

// The operations. Each belongs to the Service method of the same name.
var (
	OpGetAccount      = defineOperation("GET /v1/accounts/{user_id}", readerRoles)
	OpDeposit         = defineOperation("POST /v1/accounts/{user_id}/deposits", auth.App)
	OpFreezeAccount   = defineOperation("POST /v1/accounts/{user_id}/freeze", auth.Admin)
	OpUnfreezeAccount = defineOperation("POST /v1/accounts/{user_id}/unfreeze", auth.Admin)

	OpSendPacket   = defineOperation("POST /v1/packets", actorRoles)
	OpGetPacket    = defineOperation("GET /v1/packets/{id}", readerRoles)
	OpCancelPacket = defineOperation("POST /v1/packets/{id}/cancel", auth.Admin)

	OpClaimShare = defineOperation("POST /v1/packets/{id}/claims", actorRoles)
	OpClaimBatch = defineOperation("POST /v1/claims/batch", auth.App)
	OpListClaims = defineOptionalRead("GET /v1/packets/{id}/claims")
	OpGetClaim   = defineOperation("GET /v1/packets/{id}/claims/{user_id}", readerRoles)
	OpGrabPacket = defineOperation("POST /v1/packets/{id}/grabs", actorRoles)

	// Only the app sets a destination, so that a stolen end-user token cannot redirect money.
	OpWithdraw             = defineOperation("POST /v1/accounts/{user_id}/withdrawals", auth.App)
	OpListWithdrawals      = defineOptionalRead("GET /v1/accounts/{user_id}/withdrawals")
	OpGetWithdrawal        = defineOperation("GET /v1/accounts/{user_id}/withdrawals/{withdrawal_id}", readerRoles)
	OpSaveDestination      = defineOperation("PUT /v1/accounts/{user_id}/destination", auth.App)
	OpGetDestination       = defineOperation("GET /v1/accounts/{user_id}/destination", readerRoles)
	OpRemoveDestination    = defineOperation("DELETE /v1/accounts/{user_id}/destination", auth.App)
	OpListBatches          = defineOperation("GET /v1/batches", auth.Auditor)
	OpGetBatch             = defineOperation("GET /v1/batches/{batch_id}", auth.Auditor)
	OpListBatchWithdrawals = defineOperation("GET /v1/batches/{batch_id}/withdrawals", auth.Auditor)

	OpAuditPacket         = defineOperation("GET /v1/audit/packets/{id}", auth.Auditor)
	OpAuditAccount        = defineOperation("GET /v1/audit/accounts/{user_id}", auth.Auditor)
	OpGetLastVerification = defineOperation("GET /v1/audit/verification", auth.Auditor)

	OpGetStatus        = defineOperation("GET /v1/status", auth.Auditor)
	OpGetDegradation   = defineOperation("GET /v1/degradation", auth.Auditor)
	OpSetDegradation   = defineOperation("POST /v1/degradation", auth.Admin)
	OpListTasks        = defineOperation("GET /v1/sagas", auth.Auditor)
	OpGetTask          = defineOperation("GET /v1/sagas/{id}", auth.Auditor)
	OpRetryParkedTasks = defineOperation("POST /v1/sagas/retry", auth.Admin)
	OpRetryTask        = defineOperation("POST /v1/sagas/{id}/retry", auth.Admin)

	OpListSentPackets  = defineOptionalRead("GET /v1/accounts/{user_id}/sent")
	OpListReceived     = defineOptionalRead("GET /v1/accounts/{user_id}/received")
	OpListInbox        = defineOptionalRead("GET /v1/accounts/{user_id}/inbox")
	OpListStatement    = defineOptionalRead("GET /v1/accounts/{user_id}/statement")
	OpGetTotals        = defineOptionalRead("GET /v1/accounts/{user_id}/totals")
	OpListGroupPackets = defineOptionalRead("GET /v1/groups/{group_id}/packets")

	OpListCoupons = defineOptionalRead("GET /v1/accounts/{user_id}/coupons")
	OpGetCoupon   = defineOperation("GET /v1/accounts/{user_id}/coupons/{id}", readerRoles)
	// Only the app redeems a coupon, because it provides the goods in exchange.
	OpRedeemCoupon = defineOperation("POST /v1/accounts/{user_id}/coupons/{id}/redeem", auth.App)

	OpSubscribeToPacket  = defineOperation("GET /v1/packets/{id}/events", readerRoles)
	OpSubscribeToAccount = defineOperation("GET /v1/accounts/{user_id}/events", readerRoles)
)

var (
	operations    []*Operation
	pathParameter = regexp.MustCompile(`\{(\w+)\}`)
)

func defineOperation(name string, roles auth.Role) *Operation {
	method, path, _ := strings.Cut(name, " ")
	operation := &Operation{Name: name, Method: method, Route: pathParameter.ReplaceAllString(path, ":$1"), roles: roles}
	operations = append(operations, operation)
	return operation
}

func defineOptionalRead(name string) *Operation {
	operation := defineOperation(name, readerRoles)
	operation.isOptional = true
	return operation
}

// ListOperationNames returns the Name of every operation.
func ListOperationNames() []string {
	names := make([]string, len(operations))
	for i, operation := range operations {
		names[i] = operation.Name
	}
	return names
}
