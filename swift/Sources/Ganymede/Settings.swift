import Foundation

/// The server's settings. One that is nil has its usual default. docs/configuration.md says what each means.
public struct Settings: Codable, Sendable, Equatable {
    public enum RestartAfterLoss: String, Codable, Sendable {
        case now
        case onDemand = "on_demand"
    }

    public var ip: String?
    public var port: Int?
    public var baseURL: String?
    public var token: String?
    public var rootDir: String?
    public var stateDir: String?
    public var staticDir: String?
    public var allowOrigins: [String]?
    public var localKernels: Bool?
    public var tcpKernels: [String]?
    public var defaultKernel: String?
    public var gatewayURL: String?
    public var gatewayToken: String?
    public var restartLimit: Int?
    public var restartAfterLoss: RestartAfterLoss?
    public var startupTimeoutSecs: Double?
    public var shutdownGraceSecs: Double?
    public var cullIdleSecs: Double?
    public var maxConcurrentRuns: Int?
    public var runDir: String?
    public var mcp: Bool?
    public var lab: Bool?
    public var testing: Bool?

    /// `rootDir` is the folder of notebooks. An app with no home folder needs `stateDir` too.
    public init(rootDir: URL? = nil, stateDir: URL? = nil, lab: Bool? = nil) {
        self.rootDir = rootDir?.path
        self.stateDir = stateDir?.path
        self.lab = lab
    }

    enum CodingKeys: String, CodingKey {
        case ip, port, token, mcp, lab, testing
        case baseURL = "base_url"
        case rootDir = "root_dir"
        case stateDir = "state_dir"
        case staticDir = "static_dir"
        case allowOrigins = "allow_origins"
        case localKernels = "local_kernels"
        case tcpKernels = "tcp_kernels"
        case defaultKernel = "default_kernel"
        case gatewayURL = "gateway_url"
        case gatewayToken = "gateway_token"
        case restartLimit = "restart_limit"
        case restartAfterLoss = "restart_after_loss"
        case startupTimeoutSecs = "startup_timeout_secs"
        case shutdownGraceSecs = "shutdown_grace_secs"
        case cullIdleSecs = "cull_idle_secs"
        case maxConcurrentRuns = "max_concurrent_runs"
        case runDir = "run_dir"
    }
}

/// A kind of kernel, as clients see it.
public struct KernelSpec: Codable, Sendable, Equatable {
    public var name: String
    public var displayName: String?
    public var language: String?
    public var languageInfo: JSON?
    public var banner: String?
    public var metadata: JSON?
    public var env: [String: String]?
    /// A folder that has its logos.
    public var resourceDir: String?
    /// The requests that a page's kernel answers, if it is managed. It is set for you for a `Kernel`.
    public var managed: [String]?

    public init(
        name: String, displayName: String? = nil, language: String? = nil, languageInfo: JSON? = nil,
        banner: String? = nil, metadata: JSON? = nil, managed: [String]? = nil
    ) {
        self.name = name
        self.displayName = displayName
        self.language = language
        self.languageInfo = languageInfo
        self.banner = banner
        self.metadata = metadata
        self.managed = managed
    }

    enum CodingKeys: String, CodingKey {
        case name, language, banner, metadata, env, managed
        case displayName = "display_name"
        case languageInfo = "language_info"
        case resourceDir = "resource_dir"
    }
}
