"""RapidSim's names of particles, against the PDG's numbering scheme."""

import pytest
from particle import Particle as Entry

from diffadvocate.errors import InputError
from diffadvocate.simulation import particle
from diffadvocate.simulation.names import named_by_rapidsim, tabulated

NUMBERS = {
    **{"nue": 12, "anti-numu": -14, "mup": -13, "em": 11, "pp": 2212, "p-": -2212, "n0b": -2112},
    **{"KS": 310, "KL": 130, "K0b": -311, "Kst0": 313, "K*0b": -313, "Kstm": -323, "etap": 331},
    **{"K0*(1430)+": 10321, "K1(1270)0b": -10313, "K2st_1430_0": 315, "f'_2(1525)": 335},
    **{"D0b": -421, "Dstp": 413, "Ds-": -431, "Ds*+": 433, "Ds1(2460)+": 20433},
    **{"D0*(2400)0b": -10421, "Jpsi": 443, "psi2S": 100443, "chic1": 20443, "etac": 441},
    **{"Bs0": 531, "Bs0b": -531, "Bs0bar": -531, "Bc+": 541, "Bs*0": 533, "Upsilon4S": 300553},
    **{"Lambda0b": -3122, "Lambdab0": 5122, "Lambdab0b": -5122, "Lambda(1520)b": -3124},
    **{"Lambdac-": -4122, "Sigmac--": -4222, "Xi+": -3312, "Xib-": 5132, "Omegab+": -5332},
    **{"Sigmab+": 5222, "Sigmab-": 5112, "Sigmam": 3112},
}


@pytest.mark.parametrize(("name", "number"), NUMBERS.items())
def test_a_name_gives_its_particle(name, number):
    expected, found = Entry.from_pdgid(number), particle(name)
    assert named_by_rapidsim(name).pdgid == number
    assert (found.mass, found.charge) == ((expected.mass or 0) / 1000, expected.charge)


def test_a_resonance_is_the_same_under_either_name():
    assert particle("Kst0", "Kp", "pim") == particle("K*0", "K+", "pi-")


def test_with_a_mass_such_a_name_is_the_users_own():
    assert "Wp" not in tabulated()
    assert particle("Wp", "mu+", "nu_mu", mass=3.0).width is None


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Bs", "Did you mean 'Bs0'"),
        ("bs0", "Did you mean 'Bs0'"),
        ("Kstar0", "Did you mean 'Kst0'"),
        ("Kst", r"Did you mean 'Kst0' or 'Kst\+' or 'Kst-'"),
        ("Lambdab", "Did you mean 'Lambdab0'"),
        ("D1(2430)+", "not tabulated"),
    ],
)
def test_a_near_miss_suggests_the_particle_that_was_meant(name, message):
    with pytest.raises(InputError, match=message):
        particle(name)
