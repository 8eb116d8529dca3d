// swift-tools-version: 6.0
import PackageDescription

let package = Package(
    name: "Ganymede",
    platforms: [.iOS(.v16), .macOS(.v13)],
    products: [
        .library(name: "Ganymede", targets: ["Ganymede"]),
        .library(name: "GanymedeWebKit", targets: ["GanymedeWebKit"]),
    ],
    targets: [
        // The library needs only libc, so it is compiled into the app, and nothing has to be linked by hand.
        .target(name: "CGanymede", path: "src/ganymede/abi/c", exclude: ["installed"], publicHeadersPath: "swift"),
        .target(name: "Ganymede", dependencies: ["CGanymede"], path: "swift/Sources/Ganymede"),
        .target(name: "GanymedeWebKit", dependencies: ["Ganymede"], path: "swift/Sources/GanymedeWebKit"),
        .executableTarget(name: "ConformanceHost", dependencies: ["Ganymede"], path: "swift/Tests/ConformanceHost"),
        .testTarget(name: "GanymedeTests", dependencies: ["Ganymede"], path: "swift/Tests/GanymedeTests"),
    ]
)
