package api_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

type useCase struct {
	operation *app.Operation
	arguments []any // after ctx and call; the remaining parameters are zero
}

// listUseCases returns, by method name, a request for an object of alice or of the group "family".
func listUseCases(packet domain.PacketID) map[string]useCase {
	const alice = domain.UserID("alice")
	account, command, packetRequest := app.AccountRequest{User: alice}, app.AccountCommand{User: alice}, app.PacketRequest{Packet: packet}
	return map[string]useCase{
		"GetAccount":           {app.OpGetAccount, []any{account}},
		"Deposit":              {app.OpDeposit, []any{command}},
		"FreezeAccount":        {app.OpFreezeAccount, []any{command}},
		"UnfreezeAccount":      {app.OpUnfreezeAccount, []any{command}},
		"SendPacket":           {app.OpSendPacket, []any{"key", app.SendRequest{PacketSpec: domain.PacketSpec{Sender: alice}}}},
		"GetPacket":            {app.OpGetPacket, []any{packetRequest}},
		"CancelPacket":         {app.OpCancelPacket, []any{packet}},
		"ClaimShare":           {app.OpClaimShare, []any{packet, app.ClaimRequest{User: alice}}},
		"ClaimBatch":           {app.OpClaimBatch, nil},
		"ListClaims":           {app.OpListClaims, []any{packetRequest}},
		"GetClaim":             {app.OpGetClaim, []any{packetRequest, alice}},
		"GrabPacket":           {app.OpGrabPacket, []any{packetRequest, app.GrabRequest{User: "mallory"}}},
		"Withdraw":             {app.OpWithdraw, []any{command}},
		"ListWithdrawals":      {app.OpListWithdrawals, []any{alice}},
		"GetWithdrawal":        {app.OpGetWithdrawal, []any{alice}},
		"SaveDestination":      {app.OpSaveDestination, []any{command}},
		"GetDestination":       {app.OpGetDestination, []any{alice}},
		"RemoveDestination":    {app.OpRemoveDestination, []any{command}},
		"ListBatches":          {app.OpListBatches, nil},
		"GetBatch":             {app.OpGetBatch, nil},
		"ListBatchWithdrawals": {app.OpListBatchWithdrawals, nil},
		"AuditPacket":          {app.OpAuditPacket, []any{packet}},
		"AuditAccount":         {app.OpAuditAccount, []any{alice}},
		"GetLastVerification":  {app.OpGetLastVerification, nil},
		"GetStatus":            {app.OpGetStatus, nil},
		"GetDegradation":       {app.OpGetDegradation, nil},
		"SetDegradation":       {app.OpSetDegradation, nil},
		"ListTasks":            {app.OpListTasks, nil},
		"GetTask":              {app.OpGetTask, nil},
		"RetryParkedTasks":     {app.OpRetryParkedTasks, nil},
		"RetryTask":            {app.OpRetryTask, nil},
		"ListSentPackets":      {app.OpListSentPackets, []any{alice}},
		"ListReceived":         {app.OpListReceived, []any{alice}},
		"ListInbox":            {app.OpListInbox, []any{alice}},
		"ListStatement":        {app.OpListStatement, []any{account}},
		"GetTotals":            {app.OpGetTotals, []any{account}},
		"ListGroupPackets":     {app.OpListGroupPackets, []any{"family"}},
		"ListCoupons":          {app.OpListCoupons, []any{alice}},
		"GetCoupon":            {app.OpGetCoupon, []any{alice, packet}},
		"RedeemCoupon":         {app.OpRedeemCoupon, []any{alice, packet}},
		"SubscribeToPacket":    {app.OpSubscribeToPacket, []any{packet}},
		"SubscribeToAccount":   {app.OpSubscribeToAccount, []any{alice}},
	}
}

// invokeUseCase calls a method of service by name, and returns its error.
func invokeUseCase(t *testing.T, service *app.Service, name string, call *app.Call, arguments []any) error {
	method := reflect.ValueOf(service).MethodByName(name)
	values := []reflect.Value{reflect.ValueOf(t.Context()), reflect.ValueOf(call)}
	for _, argument := range arguments {
		values = append(values, reflect.ValueOf(argument))
	}
	for len(values) < method.Type().NumIn() {
		values = append(values, reflect.Zero(method.Type().In(len(values))))
	}
	results := method.Call(values)
	err, _ := results[len(results)-1].Interface().(error)
	return err
}

func TestUseCaseTable_CoversEveryMethodAndOperation(t *testing.T) {
	t.Parallel()
	useCases := listUseCases("")
	var operationNames []string
	for method := range reflect.TypeFor[*app.Service]().Methods() {
		if method.Type.NumIn() > 2 && method.Type.In(2) == reflect.TypeFor[*app.Call]() {
			require.Contains(t, useCases, method.Name)
			operationNames = append(operationNames, useCases[method.Name].operation.Name)
		}
	}
	require.ElementsMatch(t, app.ListOperationNames(), operationNames)
}

func TestUseCases_RejectUnauthorizedCalls(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	cluster.AcceptTokens()
	node := cluster.StartNode(testnode.WithRoles(server.API))
	packet := domain.PacketID(node.SendPacket("alice", "equal", 10, 10, testnode.M{"group_id": "family"}))
	eventCount := len(cluster.ListEvents())

	for name, useCase := range listUseCases(packet) {
		t.Run(name+"/end user who does not own the object", func(t *testing.T) {
			call := &app.Call{Authorization: "Bearer " + testnode.NewToken("mallory", "work")}
			defer call.Reservation.Release()
			if err := node.App.Begin(call, useCase.operation); err != nil {
				require.ErrorIs(t, err, domain.ErrForbidden)
			}
			// The use case must reject the call even if the transport ignores the error of Begin.
			rejection := new(domain.Error)
			require.ErrorAs(t, invokeUseCase(t, node.App, name, call, useCase.arguments), &rejection)
			require.Contains(t, []string{domain.ErrForbidden.Code, domain.ErrNotARecipient.Code}, rejection.Code)
		})
		t.Run(name+"/call begun for another operation", func(t *testing.T) {
			otherOperation := app.OpGetStatus
			if useCase.operation == otherOperation {
				otherOperation = app.OpGetDegradation
			}
			call := &app.Call{Authorization: "Bearer " + node.Key}
			require.NoError(t, node.App.Begin(call, otherOperation))
			require.ErrorIs(t, invokeUseCase(t, node.App, name, call, useCase.arguments), domain.ErrForbidden)
		})
	}
	require.Len(t, cluster.ListEvents(), eventCount)
}
