// The parts of api/openapi.yaml that the console reads.

type Page = (root: HTMLElement, query: URLSearchParams, signal: AbortSignal) => void | Promise<void>;

interface List<T> { items: T[]; next_cursor: string | null }

interface Account { available: number }

interface Packet {
  id: string; sender_id: string; kind: string; amount: number; count: number; message: string; status: string;
  has_passphrase: boolean; claimed_count: number; claimed_amount: number; luckiest_user_id: string | null;
  emptied_in_ms: number | null; created_at: string;
}

interface Claim { user_id: string; amount: number; status: string; claimed_at: string }

interface Level { level: number; mode: string; active: boolean; signal: number; threshold: number }

interface Latency { count: number; buckets: { le_seconds: number; count: number }[] }

interface Status {
  at: string; started_at: string; level: number; levels: Level[]; success_rate: number; redis_up: boolean;
  lag: Record<string, number>; claims: Record<string, number>; payouts: Record<string, number>; claim_latency: Latency;
}

interface Verification {
  ok: boolean; finished_at: string; events: number; claims: number; checkpoints: number;
  faults: { rule: string; detail: string; shard: number; position: number }[];
}

interface TimelineEntry {
  at: string; type: string; packet_id?: string; user_id?: string; currency?: string; amount?: number;
  step?: string; outcome?: string; reason?: string; actor: string; trace_id: string;
}

interface Timeline<State> extends List<TimelineEntry> { at: string; state: State }

interface PacketState {
  sender_id: string; kind: string; status: string; currency: string; amount: number; count: number; claimed_count: number;
  unclaimed_amount: number; in_flight_amount: number; paid_amount: number; refunded_amount: number; expires_at: string;
}

interface AccountState {
  frozen: boolean;
  wallets: { currency: string; available: number; pending: number; coupons: number; withdrawing: number }[];
}

interface Task { id: string; kind: string; state: string; attempts: number; cause: string; created_at: string }

interface Reconciliation {
  at: string; file: string; rows: number; matched: number; counts: Record<string, number>;
  differences: { kind: string; transfer_no: string; row?: number; log?: string; statement?: string }[];
}

interface Batch {
  id: string; day: string; channel: string; status: string; count: number; paid_count: number; failed_count: number; open_count: number;
  totals: { currency: string; amount: number; net: number; platform_fee: number; channel_fee: number }[];
  reconciliation: Reconciliation | null; reconciliations?: Reconciliation[];
}
