// Writes objects.root, with the kinds of branch that uproot cannot write: root -b -q objects.C
// The tests work out the same values from the entry number.
#include <Math/Vector3D.h>
#include <Math/Vector4D.h>
#include <ROOT/RNTupleModel.hxx>
#include <ROOT/RNTupleWriter.hxx>

void objects() {
  TFile file("objects.root", "RECREATE");
  TTree tree("events", "");
  struct { Long64_t stamp; float pt; int hits[3]; } track;
  TLorentzVector p4, split;
  TVector3 vertex;
  ROOT::Math::PtEtaPhiMVector mu1, mu2, polar;
  ROOT::Math::XYZTVector cartesian;
  ROOT::Math::XYZVector flight;
  std::vector<ROOT::Math::PtEtaPhiEVector> jets, whole_jets;
  std::vector<std::vector<double>> nested;
  std::vector<std::string> triggers;
  std::map<std::string, int> counts;
  TClonesArray clones("TLorentzVector");
  TH1F histogram("histogram", "", 2, 0, 1);
  TString kind;
  float grid[2][2] = {};
  double pt, mass, rapidity, et, theta;
  tree.Branch("track", &track, "stamp/L:pt/F:hits[3]/I");
  tree.Branch("p4", &p4, 32000, 0);
  tree.Branch("split.", &split, 32000, 99);
  tree.Branch("vertex", &vertex, 32000, 0);
  tree.Branch("mu1", &mu1, 32000, 99);
  tree.Branch("mu2", &mu2, 32000, 99);
  tree.Branch("polar", &polar, 32000, 0);
  tree.Branch("cartesian", &cartesian, 32000, 0);
  tree.Branch("flight", &flight, 32000, 0);
  tree.Branch("jets", &jets, 32000, 99);
  tree.Branch("whole_jets", &whole_jets, 32000, 0);
  tree.Branch("nested", &nested);
  tree.Branch("triggers", &triggers);
  tree.Branch("counts", &counts, 32000, 0);
  tree.Branch("clones", &clones, 32000, 0);
  tree.Branch("histogram", &histogram, 32000, 0);
  tree.Branch("kind", &kind);
  tree.Branch("grid", grid, "grid[2][2]/F");
  tree.Branch("pt", &pt);
  tree.Branch("mass", &mass);
  tree.Branch("rapidity", &rapidity);
  tree.Branch("et", &et);
  tree.Branch("theta", &theta);
  tree.SetAlias("gev", "track.pt/1000");
  tree.SetAlias("hard", "gev>0.002 && p4.Pt()>0");
  tree.SetAlias("lead", "mu1");

  auto model = ROOT::RNTupleModel::Create();
  auto first = model->MakeField<ROOT::Math::PtEtaPhiMVector>("mu1");
  auto second = model->MakeField<ROOT::Math::PtEtaPhiMVector>("mu2");
  auto several = model->MakeField<std::vector<ROOT::Math::PtEtaPhiEVector>>("jets");
  auto maybe = model->MakeField<std::optional<std::int64_t>>("maybe");
  auto either = model->MakeField<std::variant<int, std::string>>("either");
  auto pair = model->MakeField<std::pair<int, float>>("pair");
  auto plain = model->MakeField<double>("plain");
  ROOT::RNTupleWriteOptions options;
  options.SetCompression(0);
  auto writer = ROOT::RNTupleWriter::Append(std::move(model), "fields", file, options);

  for (int n = 0; n < 6; ++n) {
    track = {1700000000000000000 + n, n + 0.5f, {n, 2 * n, 3 * n}};
    p4.SetPtEtaPhiM(n + 1, 0.25 * n, 0.5 * n - 1, 2);
    split = p4;
    vertex = p4.Vect();
    *first = mu1 = polar = {n + 1.0, 0.25 * n, 0.5 * n - 1, 2};
    *second = mu2 = {n + 10.0, 0, 0, 1};
    cartesian = polar;
    flight = cartesian.Vect();
    *several = whole_jets = jets = decltype(jets)(n % 3, ROOT::Math::PtEtaPhiEVector(polar));
    nested = {{1.0 * n}};
    triggers = {"a"};
    counts["a"] = n;
    new (clones[0]) TLorentzVector(p4);
    kind = n % 2 ? "odd" : "even";
    pt = p4.Pt(), mass = p4.M(), rapidity = p4.Rapidity(), et = p4.Et(), theta = p4.Theta();
    *maybe = n % 2 ? std::optional<std::int64_t>(track.stamp) : std::nullopt;
    if (n % 2) *either = n; else *either = "text";
    *pair = {n, 2.f * n};
    *plain = n + 0.123;
    tree.Fill();
    writer->Fill();
  }
  writer.reset();
  tree.Write();
}
